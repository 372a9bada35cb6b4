# morl run recipe.yaml
# `--dry-run` prints every setting, and `morl metrics` lists the metrics.
output_dir: ${recipe_dir}/runs/first
data:
  # Rows have `source`, and `target` or `references`. CSV, TSV and Parquet work too.
  train: ${recipe_dir}/data/train.jsonl
  # Texts for PPO to practise on. Without them, it uses the sources of `train`.
  prompts: ${recipe_dir}/data/drafts.jsonl
  dev: ${recipe_dir}/data/dev.jsonl
  test: ${recipe_dir}/data/test.jsonl
policy:
  model: facebook/bart-base
sft: {epochs: 3, batch_size: 8, learning_rate: 1e-4}
reward:
  fluency: {metric: log_likelihood, model: distilbert/distilgpt2, per: gain}
  mine: {metric: "${recipe_dir}/my_rewards.py:no_chatty_words", weight: 5}
  # A limit costs nothing while it is met. A rewrite that breaks a gate also loses all its gains.
  length: {metric: length_ratio, at_least: 0.95, at_most: 1.1}
  meaning: {metric: faithfulness, at_least: 0.9, gate: true, weight: 4}
ppo: {steps: 20, batch_size: 16, learning_rate: 2e-5}
evaluate:
  metrics:
    sari: {metric: sari}
    bleu: {metric: bleu, against: references}
