# morl run recipe.yaml
# `--dry-run` prints every setting, and `morl metrics` lists the metrics.
output_dir: ${recipe_dir}/runs/first
data:
  # Rows have `source`, and `target` or `references`. CSV, TSV and Parquet work too.
  train: ${recipe_dir}/data/train.jsonl
  dev: ${recipe_dir}/data/dev.jsonl
  test: ${recipe_dir}/data/test.jsonl
policy:
  model: facebook/bart-base
sft: {epochs: 1, batch_size: 8, learning_rate: 1e-4}
reward:
  fluency: {metric: log_likelihood, model: distilbert/distilgpt2, per: shorter}
  mine: {metric: "${recipe_dir}/my_rewards.py:no_chatty_words", weight: 0.5}
  # Limits cost nothing while they are met.
  meaning: {metric: similarity, at_least: 0.92, weight: 10}
  length: {metric: length_ratio, at_least: 0.85, at_most: 1.1, weight: 5}
  repetition: {metric: repetition, at_most: 0, weight: 5}
ppo: {steps: 20, batch_size: 16, group_size: 4, learning_rate: 2e-5}
evaluate:
  metrics:
    sari: {metric: sari}
    bleu: {metric: bleu, against: references}
