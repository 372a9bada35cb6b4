# morl run academic
# bart-base on SMITH's rough drafts, on two CPU cores or one GPU. docs/data.md says where to get the data.
output_dir: runs/academic
data:
  train: data/smith/train.jsonl
  prompts: data/smith/drafts.jsonl
  dev: {path: data/smith/dev.jsonl, limit: 128}
  test: data/smith/test.jsonl
policy:
  model: facebook/bart-base
scorers:
  formality:
    {kind: classifier, model: distilbert/distilbert-base-uncased, data: data/smith/style.jsonl,
     epochs: 1, batch_size: 32, freeze_embeddings: true}
  formal_lm:
    {kind: language_model, model: distilbert/distilgpt2, data: data/smith/style.jsonl, label: formal,
     epochs: 1, batch_size: 32, learning_rate: 2e-4, freeze_embeddings: true}
  # The judge is another model, trained on other rows, and is never a reward.
  judge:
    {kind: classifier, model: FacebookAI/roberta-base, data: data/smith/style_judge.jsonl,
     epochs: 1, batch_size: 32, learning_rate: 3e-5, freeze_embeddings: true}
sft: {epochs: 3, batch_size: 16, learning_rate: 5e-5, freeze_embeddings: true}
# As formal and fluent as possible, keeping the meaning. PPO finds the weights of the limits.
reward_units: spread
reward:
  style: {metric: classifier, model: "${output_dir}/scorers/formality", label: formal, output: probability, weight: 0.5}
  fluency: {metric: log_likelihood, model: "${output_dir}/scorers/formal_lm", per: gain}
  # A rough draft leaves its meaning open, so a heavier weight here would teach the policy to copy.
  meaning: {metric: faithfulness, at_least: 0.8, gate: true, weight: 0.3}
  length: {metric: length_ratio, at_least: 0.95, at_most: 1.1}
  repetition: {metric: repetition, at_most: 0.015}
ppo: {steps: 100, held_out: [judge]}
evaluate:
  metrics:
    judge: {metric: classifier, model: "${output_dir}/scorers/judge", label: formal, output: accuracy}
    perplexity: {metric: perplexity, model: openai-community/gpt2, average: median}
    bleu: {metric: bleu, against: references}
