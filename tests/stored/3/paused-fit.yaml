language: eu
output: paused-fit
tasks:
  topic: {kind: classification, train: topic-train.jsonl, test: topic-test.jsonl}
systems:
  bert:
    type: bert
    model: finished/export
    freeze_layers: 1
    length: 32
    epochs: 4
    dropout: 0
    learning_rate: 1e-2
seeds: 1
