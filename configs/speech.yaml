# morl run speech
# How like a speech a text is, on four scales that an instruction model teaches to small rankers.
# All its data is model-written: the bundled sample, and the graded versions of it. A larger writer gives better ones.
output_dir: runs/speech
data:
  test: {path: "${recipe_dir}/sample/test.jsonl", limit: 24}
policy:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
prompt:
  template: "Rewrite this passage as a lively speech to an audience. Reply with the speech alone.\n\nPassage: {source}"
scorers:
  emotionality:
    &ranker
    kind: ranker
    model: distilbert/distilbert-base-uncased
    data: {path: "${recipe_dir}/sample/train.jsonl", limit: 48, columns: {source: target}}
    lists: &lists {model: HuggingFaceTB/SmolLM2-135M-Instruct, dimension: emotional, hint: Show how the speaker feels.}
    epochs: 2
    batch_size: 4
    freeze_embeddings: true
  vividness: {<<: *ranker, lists: {<<: *lists, dimension: vivid, hint: Use lively words and images.}}
  interactivity: {<<: *ranker, lists: {<<: *lists, dimension: interactive, hint: Speak to the listeners and ask them.}}
  fillers: {<<: *ranker, lists: {<<: *lists, dimension: hesitant, hint: 'Add fillers such as "well" and "you know".'}}
evaluate:
  metrics:
    emotionality: &emotionality {metric: ranker, model: "${output_dir}/scorers/emotionality", sentences: all}
    vividness: {metric: ranker, model: "${output_dir}/scorers/vividness", sentences: all}
    interactivity: {metric: ranker, model: "${output_dir}/scorers/interactivity", sentences: all}
    fillers: {metric: ranker, model: "${output_dir}/scorers/fillers", sentences: all}
    emotion_opening: {<<: *emotionality, sentences: opening}
    emotion_middle: {<<: *emotionality, sentences: middle}
    emotion_ending: {<<: *emotionality, sentences: ending}
    content:
      {metric: summary_match, model: google-t5/t5-small, prefix: "summarize: ", scorer: FacebookAI/roberta-base}
