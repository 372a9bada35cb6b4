# morl run doolittle-sample
# The four weighted rewards of "Doolittle: Benchmarks and Corpora for Academic Writing Formalization", on bart-base and
# the model-written sample, for two CPU cores. They do not hold the meaning: for rewrites to use, run `quickstart`.
output_dir: runs/doolittle-sample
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
sft: {epochs: 3, batch_size: 8, learning_rate: 1e-4, freeze_embeddings: true}
reward:
  style: {metric: classifier, model: "${output_dir}/scorers/formality", label: formal, weight: 0.01}
  fluency: {metric: perplexity, model: "${output_dir}/scorers/formal_lm", weight: 0.005}
  meaning: {metric: similarity, weight: 0.01}
  faithful: {metric: bartscore, model: facebook/bart-base, weight: 0.01}
ppo: {steps: 20, batch_size: 16, learning_rate: 2e-5, eval_every: 5}
evaluate:
  # None of these is in the reward.
  metrics:
    sari: {metric: sari}
    bleu: {metric: bleu, against: references}
    gpt2_perplexity: {metric: perplexity, model: openai-community/gpt2, average: median}
