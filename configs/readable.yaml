# morl run readable
# A ranker learns reading levels from OneStopEnglish, and PPO makes bart-base write at an easier one.
# docs/data.md says where to get the data.
output_dir: runs/readable
data:
  train: {path: data/onestop/pairs.train.jsonl, limit: 200}
  prompts: data/onestop/pairs.train.jsonl
  dev: {path: data/onestop/pairs.dev.jsonl, limit: 40}
  test: data/onestop/pairs.test.jsonl
policy:
  model: facebook/bart-base
scorers:
  difficulty:
    {kind: ranker, model: sentence-transformers/all-MiniLM-L6-v2, data: data/onestop/train.jsonl,
     epochs: 1, batch_size: 8, learning_rate: 1e-4, freeze_embeddings: true}
  # It learns from the pairs that a simplification may leave details out.
  meaning: {kind: faithfulness, data: data/onestop/pairs.train.jsonl}
sft: {epochs: 1, batch_size: 8, learning_rate: 1e-4, freeze_embeddings: true}
reward_units: spread
reward:
  difficulty: {metric: ranker, model: "${output_dir}/scorers/difficulty", weight: -1}
  meaning: {metric: faithfulness, model: "${output_dir}/scorers/meaning", at_least: 0.8, gate: true, weight: 0.3}
  length: {metric: length_ratio, at_least: 0.85, at_most: 1.1}
  repetition: {metric: repetition, at_most: 0.02}
ppo: {steps: 30, batch_size: 16, learning_rate: 2e-5, held_out: [grade]}
evaluate:
  rankings: data/onestop/test.jsonl
  metrics:
    grade: {metric: readability}
    sari: {metric: sari}
