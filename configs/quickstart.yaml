# morl run quickstart
# Every stage, on bart-base and a model-written sample, in under ten minutes on two CPU cores.
output_dir: runs/quickstart
data:
  train: ${recipe_dir}/sample/train.jsonl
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
  formal_lm:
    kind: language_model
    model: distilbert/distilgpt2
    data: {path: "${recipe_dir}/sample/train.jsonl", limit: 160, columns: {source: target}}
    epochs: 1
    freeze_embeddings: true
sft: {epochs: 1, batch_size: 8, learning_rate: 1e-4, freeze_embeddings: true}
reward:
  # The paper's four.
  style: {metric: classifier, model: "${output_dir}/scorers/formality", label: formal, weight: 0.5}
  fluency: {metric: perplexity, model: "${output_dir}/scorers/formal_lm", weight: 0.01}
  meaning: {metric: similarity, at_least: 0.92, weight: 5}
  faithful: {metric: bartscore, model: facebook/bart-base, weight: 0.05}
  # Without these, padding and repeating are the cheapest ways to lower perplexity.
  length: {metric: length_ratio, at_least: 0.85, at_most: 1.05, weight: 5}
  repetition: {metric: repetition, at_most: 0, weight: 5}
ppo: {steps: 30, batch_size: 16, group_size: 4, learning_rate: 2e-5, temperature: 1.0, eval_every: 15, save_every: 30}
evaluate:
  # None of these is in the reward.
  metrics:
    sari: {metric: sari}
    bleu: {metric: bleu, against: references}
    gpt2_perplexity: {metric: perplexity, model: openai-community/gpt2, average: median}
