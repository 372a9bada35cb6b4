# morl run rerank       compares the top candidate with the reranked one
# morl sweep rerank     the study of prompt forms and delimiters
# "Prompt-and-Rerank" on Yelp, with no training and with models that two CPU cores can run.
# docs/data.md says where to get the data.
output_dir: runs/rerank
data:
  dev: data/yelp/dev.jsonl
  test: data/yelp/test.jsonl
prompt:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  examples: ${recipe_dir}/examples/sentiment.jsonl
rerank:
  candidates: 3
  # The paper has roberta-large, which is the default.
  masked_model: FacebookAI/roberta-base
evaluate:
  baseline: prompted
  metrics:
    accuracy:
      {metric: classifier, model: distilbert/distilbert-base-uncased-finetuned-sst-2-english,
       label_column: target_style, output: accuracy}
    bleu: {metric: bleu, against: references}
    source_bleu: {metric: bleu}
sweep:
  values:
    prompt.form: [vanilla, contrastive, negation-v1, negation-v2]
    prompt.delimiter: [curly, square, angle, round, quotes, dashes, triple-angle, blockquote, bullet, double-curly]
  choose: accuracy
