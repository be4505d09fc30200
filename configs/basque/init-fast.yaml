# Written by `bert-flax init` for about 8,300,000 words. On a 2-core CPU the run takes about 30 min,
#   of which pre-training takes 15 min.
# Your model is trained from scratch, as asked. It is pre-trained for 0.34 epochs.
# There is no time to also fine-tune FacebookAI/xlm-roberta-base itself, for comparison.
# Save this as mine.yaml. `bert-flax run mine.yaml` builds everything, and `bert-flax plan
#   mine.yaml` estimates each stage's time. docs/config-keys.md explains every key.
language: eu
output: ../../runs/basque-init-fast

corpus:
  sources:
    - {name: documents, path: ../../../shared/data/text/documents}
    - {name: paragraphs, path: ../../../shared/data/text/paragraphs}
    - {name: sentences, path: ../../../shared/data/text/sentences}
    - {name: more-text, path: ../../../shared/data/more-text}
  held_out: 0.004
  remove_overlap: [topic, pos, ner]
  task_text: [topic, pos, ner]

vocab: {size: 8000, lossless: true}

bert:
  recipe: fast
  model: {layers: 3, hidden: 192, heads: 6}
  batch_size: 16
  phases:
    - {length: 128, steps: 2510}

tasks:
  topic: {kind: classification, train: ../../../shared/data/benchmarks/basqueglue/bhtc/train.jsonl, dev: ../../../shared/data/benchmarks/basqueglue/bhtc/val.jsonl, test: ../../../shared/data/benchmarks/basqueglue/bhtc/test.jsonl}
  pos: {kind: tagging, train: ../../../shared/data/benchmarks/ud-basque-1.2/eu-ud-train.conllu, dev: ../../../shared/data/benchmarks/ud-basque-1.2/eu-ud-dev.conllu, test: ../../../shared/data/benchmarks/ud-basque-1.2/eu-ud-test.conllu}
  ner: {kind: entities, train: ../../../shared/data/benchmarks/eiec/eu-train.tsv, test: ../../../shared/data/benchmarks/eiec/eu-test.tsv}

systems:
  bert: {type: bert}
  perceptron: {type: perceptron}
  svm: {type: svm, seeds: 1}
  majority: {type: majority, seeds: 1}
seeds: 1
