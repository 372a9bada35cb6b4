# morl sweep low-resource
# The ladder of "Leveraging Low-resource Parallel Data for Text Style Transfer" (its Table 1), and then PPO.
# bart-base on Yelp. docs/data.md says where to get the data, and `synonym` needs WordNet.
output_dir: runs/low-resource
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
sft: {epochs: 3, batch_size: 16, learning_rate: 1e-4, freeze_embeddings: true}
reward:
  style:
    &style {metric: classifier, model: "${output_dir}/scorers/sentiment", label_column: target_style, output: probability}
  overlap: {metric: chrf, at_least: 66}
  repetition: {metric: repetition, at_most: 0}
evaluate:
  decoding: {batch_size: 125}
  metrics:
    accuracy:
      {metric: classifier, model: distilbert/distilbert-base-uncased-finetuned-sst-2-english,
       label_column: target_style, output: accuracy}
    bleu: {metric: bleu, against: references}
sweep:
  baseline: baseline
  variants:
    baseline: {policy.template: "{source}"}
    prompt: {}
    augmented:
      sft.epochs: 1
      sft.augment.operations: [spelling, insert, substitute, synonym, swap, delete, split]
    self-trained:
      self_training:
        data: {path: data/yelp/unpaired.jsonl, every: 4}
        keep: 400
        balance: target_style
        product: {style: *style, overlap: {metric: bleu}, meaning: {metric: similarity}}
    style reward: {sft.reward_loss.weight: 0.5}
    ppo: {ppo.steps: 40, ppo.eval_every: 20}
