# morl ablate doolittle-smith
# The reward of "Doolittle: Benchmarks and Corpora for Academic Writing Formalization" and its ablation, sized for two CPU
# cores: SMITH, bart-base and small scorers. docs/data.md says where to get the data. For rewrites to use, run `academic`.
output_dir: runs/doolittle-smith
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
  judge:
    {kind: classifier, model: FacebookAI/roberta-base, data: data/smith/style_judge.jsonl,
     epochs: 1, batch_size: 32, learning_rate: 3e-5, freeze_embeddings: true}
sft: {epochs: 3, batch_size: 16, learning_rate: 5e-5, freeze_embeddings: true}
reward:
  style: {metric: classifier, model: "${output_dir}/scorers/formality", label: formal, weight: 0.01}
  fluency: {metric: perplexity, model: "${output_dir}/scorers/formal_lm", weight: 0.005}
  meaning: {metric: similarity, weight: 0.01}
  faithful: {metric: bartscore, model: facebook/bart-base, weight: 0.01}
ppo: {steps: 20, eval_every: 5, held_out: [judge]}
evaluate:
  metrics:
    judge: {metric: classifier, model: "${output_dir}/scorers/judge", label: formal, output: accuracy}
    perplexity: {metric: perplexity, model: openai-community/gpt2, average: median}
    bleu: {metric: bleu, against: references}
    length: {metric: length_ratio}
