# What more text is worth at one budget, about ten minutes on 2 cores:
#   bert-flax run configs/basque/more-text.yaml --set corpus.sources.0.words=500000 output=runs/500000
language: eu
output: ../../runs/basque-more-text

corpus:
  sources: [{name: text, path: "../../../shared/data/*text/**/*.jsonl.xz"}]
  held_out: 0.01

vocab: {size: 8000}

bert:
  recipe: fast
  model: {layers: 3, hidden: 128, heads: 4}
  batch_size: 16
  phases: [{length: 128, steps: 3000}]

tasks:
  ner:
    kind: entities
    train: ../../../shared/data/benchmarks/eiec/eu-train.tsv
    test: ../../../shared/data/benchmarks/eiec/eu-test.tsv
    augment: false

systems:
  bert: {type: bert, linear: false}
seeds: 2
