# morl run grammar
# A prompted model corrects JFLEG's learner sentences, with no training. docs/data.md says where to get the data.
output_dir: runs/grammar
data:
  dev: {path: data/jfleg/dev.jsonl, detokenize: true}
  test: {path: data/jfleg/test.jsonl, detokenize: true}
prompt:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  source_style: ungrammatical
  target_style: grammatical
  examples: ${recipe_dir}/examples/grammar.jsonl
evaluate:
  metrics:
    gleu: {metric: gleu, tokenize: 13a}
    edits: {metric: edit_distance}
