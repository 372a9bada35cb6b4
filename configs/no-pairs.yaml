# morl run no-pairs
# From unpaired Yelp reviews to a PPO policy: a prompted model writes pairs, bart-base learns the best of them, and
# PPO goes on from there. The references of dev and test are never trained on. docs/data.md has the data.
output_dir: runs/no-pairs
data:
  prompts: data/yelp/unpaired.jsonl
  dev: data/yelp/dev.jsonl
  test: data/yelp/test.jsonl
policy:
  model: facebook/bart-base
  template: "{target_style}: {source}"
prompt:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  examples: ${recipe_dir}/examples/sentiment.jsonl
scorers:
  sentiment:
    {kind: classifier, model: distilbert/distilbert-base-uncased, epochs: 1, batch_size: 32, freeze_embeddings: true,
     data: {path: data/yelp/unpaired.jsonl, columns: {label: source_style}}}
self_training:
  data: {path: data/yelp/unpaired.jsonl, every: 6}
  keep: 240
  balance: target_style
  product:
    style:
      &style {metric: classifier, model: "${output_dir}/scorers/sentiment", label_column: target_style, output: probability}
    overlap: {metric: bleu}
    meaning: {metric: similarity}
# Backwards, a model-written pair has a real review as its target.
sft: {epochs: 2, batch_size: 16, learning_rate: 1e-4, freeze_embeddings: true, reverse: [source_style, target_style]}
reward:
  style: *style
  overlap: {metric: chrf, at_least: 66}
  repetition: {metric: repetition, at_most: 0}
ppo: {steps: 40, eval_every: 20}
evaluate:
  baseline: prompted
  metrics:
    accuracy:
      {metric: classifier, model: distilbert/distilbert-base-uncased-finetuned-sst-2-english,
       label_column: target_style, output: accuracy}
    bleu: {metric: bleu, against: references}
