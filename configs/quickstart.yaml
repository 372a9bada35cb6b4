# morl run quickstart
# Every stage, on bart-base and a model-written sample of academic drafts, for two CPU cores.
output_dir: runs/quickstart
data:
  train: ${recipe_dir}/sample/train.jsonl
  prompts: ${recipe_dir}/sample/drafts.jsonl
  dev: ${recipe_dir}/sample/dev.jsonl
  test: ${recipe_dir}/sample/test.jsonl
policy:
  model: facebook/bart-base
scorers:
  formality:
    kind: classifier
    model: distilbert/distilbert-base-uncased
    classes:
      draft: {path: "${recipe_dir}/sample/train.jsonl", limit: 280}
      formal: {path: "${recipe_dir}/sample/train.jsonl", limit: 280, columns: {source: target}}
    epochs: 1
    freeze_embeddings: true
# The loss on dev is lowest after the second epoch, which is the one exported.
sft: {epochs: 3, batch_size: 8, learning_rate: 1e-4, freeze_embeddings: true}
reward:
  fluency: {metric: log_likelihood, model: distilbert/distilgpt2, per: gain, dtype: auto}
  style: {metric: classifier, model: "${output_dir}/scorers/formality", label: formal, weight: 16, dtype: auto}
  # About one point for each changed word, so that a good sentence is left alone.
  edits: {metric: edit_distance, weight: 25}
  meaning: {metric: faithfulness, at_least: 0.9, gate: true, weight: 4, dtype: auto}
  # A shorter text is likelier, so fluency pays for any lost word. This takes back about half of that.
  length: {metric: length_ratio, at_least: 1, weight: 60}
ppo:
  steps: 80
  learning_rate: 2e-5
  eval_every: 20
  # For light edits: see docs/ppo.md.
  top_k: 3
  temperature: 3
  credit: edit
  sft_coef: 0.2
  # Every weight stays as it is given, so Adam's usual momentum is safe.
  limit_rate: 0
  momentum: 0.9
evaluate:
  # None of these is in the reward.
  metrics:
    sari: {metric: sari}
    bleu: {metric: bleu, against: references}
    gpt2_perplexity: {metric: perplexity, model: openai-community/gpt2, average: median}
