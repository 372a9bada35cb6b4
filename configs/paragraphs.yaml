# morl run paragraphs
# A decoder-only policy on paragraphs, on the paper's Galactica schedule: copy, pairs, then PPO.
# Sized for two CPU cores. docs/data.md says where to get the data.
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
  # Editors change little here, so fluency within limits alone teaches the policy to copy. SARI pays for their edits.
  sari: {metric: sari, weight: 0.1}
  fluency: {metric: log_likelihood, model: distilbert/distilgpt2, per: shorter, weight: 2}
  meaning: {metric: faithfulness, at_least: 0.5, gate: true}
  facts: {metric: preservation, at_least: 1, weight: 1}
  length: {metric: length_ratio, at_least: 0.95, at_most: 1.05, weight: 3}
  repetition: {metric: repetition, at_most: 0.01, weight: 3}
ppo: {steps: 24, batch_size: 8, group_size: 4, learning_rate: 2e-5, temperature: 1.0, kl_coef: 0.01, eval_every: 8}
evaluate:
  metrics:
    bleu: {metric: bleu, against: references}
    gleu: {metric: gleu}
    edits: {metric: edit_distance}
