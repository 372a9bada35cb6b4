# morl run paragraphs
# A decoder-only policy on paragraphs, on the paper's Galactica schedule: copy, pairs, then PPO.
# Sized for two CPU cores. docs/results.md says where to get the data.
output_dir: runs/paragraphs
data:
  train: data/paragraphs/train.jsonl
  prompts: data/paragraphs/prompts.jsonl
  dev: data/paragraphs/dev.jsonl
  test: data/paragraphs/test.jsonl
policy:
  model: openai-community/gpt2
  template: "[[ {source} ]] = [["
  suffix: " ]]"
sft:
  copy_data: data/paragraphs/formal.jsonl
  epochs: 3
  batch_size: 4
  learning_rate: 1e-4
  freeze_embeddings: true
reward:
  fluency: {metric: log_likelihood, model: distilbert/distilgpt2, per: shorter, weight: 5}
  overlap: {metric: chrf, at_least: 88, weight: 0.1}
  facts: {metric: preservation, at_least: 1, weight: 1}
  length: {metric: length_ratio, at_least: 0.95, at_most: 1.05, weight: 10}
  repetition: {metric: repetition, at_most: 0.01, weight: 20}
ppo: {steps: 30, batch_size: 8, group_size: 4, learning_rate: 1e-5, temperature: 0.8, kl_coef: 0.01, eval_every: 10}
evaluate:
  metrics:
    bleu: {metric: bleu, against: references}
    sari: {metric: sari}
    similarity: {metric: similarity}
