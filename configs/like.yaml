# morl run like
# bart-base learns to take its style from three examples, and is tested on a style that it has never seen.
# Then: morl rewrite --policy runs/like/sft --like examples.txt. docs/data.md says where to get the data.
output_dir: runs/like
styles:
  # Each neutral verse comes in both training styles, so only the examples tell which is wanted.
  data: data/bible/styles.jsonl
  words: [6, 18]
  keep: 700
  language_model: distilbert/distilgpt2
  held_out: [KJV]
data:
  train: ${output_dir}/styles/train.jsonl
  test: {path: "${output_dir}/styles/test.jsonl", every: 2}
policy:
  model: facebook/bart-base
  template: "Examples: {examples} Sentence: {source}"
scorers:
  KJV:
    &lm {kind: language_model, model: distilbert/distilgpt2, epochs: 1, learning_rate: 2e-4, freeze_embeddings: true,
         data: {path: data/bible/dev.jsonl, columns: {source: KJV}, every: 2}}
  BBE: {<<: *lm, data: {path: data/bible/dev.jsonl, columns: {source: BBE}, every: 2}}
sft: {epochs: 1, batch_size: 8, learning_rate: 1e-4, freeze_embeddings: true}
evaluate:
  baseline: input
  styles: ${output_dir}/styles/marked.jsonl
  metrics:
    perplexity:
      {metric: perplexity, average: median, model_column: style,
       models: {KJV: "${output_dir}/scorers/KJV", BBE: "${output_dir}/scorers/BBE"}}
    bertscore: {metric: bertscore, model: FacebookAI/roberta-base}
    chrf: {metric: chrf}
    chrf_to_target: {metric: chrf, against: references}
