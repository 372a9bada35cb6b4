# morl run doolittle-galactica --processes N
# MORL-Galactica1.3B of "Doolittle: Benchmarks and Corpora for Academic Writing Formalization". The paper used one 32 GB V100.
# The data is given out by its authors. docs/results.md lists the files, and where this recipe differs from the paper.
output_dir: runs/doolittle-galactica
data:
  # The corpus has pairs only for dev and test, so the paper trains on dev.
  train: {source: AWF-dataset/paragraph_native_dev.0, references: AWF-dataset/paragraph_native_dev.1}
  test: {source: AWF-dataset/paragraph_native_test.0, references: AWF-dataset/paragraph_native_test.1}
policy:
  model: facebook/galactica-1.3b
  template: "[[ {source} ]] = [["
  suffix: " ]]"
scorers:
  formality:
    kind: classifier
    model: FacebookAI/roberta-large
    classes:
      informal: {path: AWF-dataset/paragraph_native_train.0, format: lines}
      formal: {path: AWF-dataset/paragraph_native_train.1, format: lines}
    learning_rate: 1e-5
  formal_lm:
    kind: language_model
    model: openai-community/gpt2-large
    data: {path: AWF-dataset/paragraph_native_train.1, format: lines}
    epochs: 1
sft:
  holdout: 0  # The paper trains on every pair.
  copy_data: {path: AWF-dataset/paragraph_native_train.1, format: lines}
  batch_size: 8
  learning_rate: 1e-5
reward:
  style: {metric: classifier, model: "${output_dir}/scorers/formality", label: formal, weight: 0.01}
  fluency: {metric: perplexity, model: "${output_dir}/scorers/formal_lm", weight: 0.005}
  meaning: {metric: similarity, weight: 0.01}
  faithful: {metric: bartscore, model: facebook/bart-large-cnn, weight: 0.01}
ppo:
  holdout: 0
  steps: 2325  # Five passes over the 465 inputs.
  batch_size: 1
  learning_rate: 1e-6
  max_new_tokens: 256
  save_every: 200
  # The rest are TRL's defaults.
  epochs: 4
  temperature: 1.0
  kl_coef: 0.2
  kl_target: 6
  group_size: 1
  momentum: 0.9
  freeze_embeddings: false
evaluate:
  decoding: {method: beam, beams: 4}
  metrics:
    accuracy: {metric: classifier, model: "${output_dir}/scorers/formality", label: formal, output: accuracy}
    sari: {metric: sari}
    gleu: {metric: gleu}
    similarity_to_reference: {metric: similarity, against: references}
deepspeed: {stage: 2, offload_optimizer: true}
hardware: {activation_checkpointing: true, micro_batch_tokens: 2048}
