# morl run like
# bart-base learns to take its style from three examples, and is tested on a style that it has never seen.
# Then: morl rewrite --policy runs/like/sft --like examples.txt. docs/styles.md says where to get the data.
output_dir: runs/like
styles:
  data: data/bible/styles.jsonl
  words: [10, 25]
  keep: 150
  language_model: distilbert/distilgpt2
  held_out: [KJV]
data:
  train: ${output_dir}/styles/train.jsonl
  test: ${output_dir}/styles/test.jsonl
policy:
  model: facebook/bart-base
  template: "Examples: {examples} Sentence: {source}"
scorers:
  KJV:
    &lm {kind: language_model, model: distilbert/distilgpt2, data: "${output_dir}/styles/rest.jsonl", label: KJV,
         epochs: 1, learning_rate: 2e-4, freeze_embeddings: true}
  BBE: {<<: *lm, label: BBE}
sft: {epochs: 2, batch_size: 8, freeze_embeddings: true}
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
