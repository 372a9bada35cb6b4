# morl run editing
# bart-base on TETRA's lightly edited paragraphs, sized for two CPU cores. docs/data.md says where to get the data.
output_dir: runs/editing
data:
  train: {path: data/tetra/paragraphs.train.jsonl, limit: 72}
  # A step on sentences costs a fifth of one on paragraphs.
  prompts: data/tetra/sentences.train.jsonl
  dev: {path: data/tetra/sentences.dev.jsonl, limit: 96}
  test: data/tetra/paragraphs.test.jsonl
policy:
  model: facebook/bart-base
sft: {epochs: 1, batch_size: 4, learning_rate: 5e-5, freeze_embeddings: true}
reward_units: spread
reward:
  sari: {metric: sari}
  gleu: {metric: gleu}
  meaning: {metric: faithfulness, at_least: 0.5, gate: true, weight: 0.3}
  facts: {metric: preservation, at_least: 1}
  repetition: {metric: repetition, at_most: 0.01}
ppo: {steps: 20}
evaluate:
  metrics:
    bleu: {metric: bleu, against: references}
    edits: {metric: edit_distance}
