# Written by `bert-flax init` for about 2,200,000 words. On a 2-core CPU the run takes about 20 min,
#   of which pre-training takes 7 min.
# FacebookAI/xlm-roberta-base knows this language: on a sample, its masked-LM loss is 0.30 times
#   that of guessing pieces by their frequency. A ratio below 0.6 counts as knowing.
# Your model is adapted from 8 of the 12 layers of FacebookAI/xlm-roberta-base, as asked. It is
#   pre-trained for 0.031 epochs.
# There is no time to also fine-tune FacebookAI/xlm-roberta-base itself, for comparison.
# `steps` under `systems` shortens fine-tuning to save time. Remove it to fit longer.
# Save this as mine.yaml. `bert-flax run mine.yaml` builds everything, and `bert-flax plan
#   mine.yaml` estimates each stage's time. docs/config-keys.md explains every key.
language: eu
output: ../../runs/basque-init-adapt

corpus:
  sources:
    - {name: documents, path: ../../../shared/data/text/documents}
    - {name: paragraphs, path: ../../../shared/data/text/paragraphs}
    - {name: sentences, path: ../../../shared/data/text/sentences}
  held_out: 0.01
  remove_overlap: [ner]
  task_text: [ner]

bert:
  recipe: adapt
  model: {layers: 8}
  batch_size: 16
  phases:
    - {length: 128, steps: 68}

fasttext: {dim: 100, buckets: 200000, min_count: 5}

tasks:
  ner: {kind: entities, train: ../../../shared/data/benchmarks/eiec/eu-train.tsv, test: ../../../shared/data/benchmarks/eiec/eu-test.tsv}

systems:
  bert: {type: bert, steps: 450}
  perceptron: {type: perceptron, clusters: true}
  majority: {type: majority, seeds: 1}
seeds: 1
