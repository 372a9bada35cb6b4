# morl run sentiment
# bart-base on Yelp reviews, in both directions, on two CPU cores or one GPU. docs/data.md says where to get the data.
output_dir: runs/sentiment
data:
  train: data/yelp/train.jsonl
  prompts: data/yelp/unpaired.jsonl
  dev: data/yelp/dev.jsonl
  test: data/yelp/test.jsonl
policy:
  model: facebook/bart-base
  template: "{target_style}: {source}"
scorers:
  sentiment:
    {kind: classifier, model: distilbert/distilbert-base-uncased, epochs: 1, batch_size: 32, freeze_embeddings: true,
     data: {path: data/yelp/unpaired.jsonl, columns: {label: source_style}}}
sft: {epochs: 3, batch_size: 16, learning_rate: 1e-4, freeze_embeddings: true, reverse: [source_style, target_style]}
reward:
  style: {metric: classifier, model: "${output_dir}/scorers/sentiment", label_column: target_style, output: probability}
  overlap: {metric: chrf, at_least: 66}
  repetition: {metric: repetition, at_most: 0}
ppo: {steps: 100, held_out: [accuracy]}
evaluate:
  metrics:
    accuracy:
      {metric: classifier, model: distilbert/distilbert-base-uncased-finetuned-sst-2-english,
       label_column: target_style, output: accuracy}
    bleu: {metric: bleu, against: references}
    perplexity: {metric: perplexity, model: openai-community/gpt2, average: median}
