# The part of quickstart.yaml that runs without the `classic` extra.
language: eu
output: runs/quickstart

corpus:
  sources:
    - {name: news, path: corpus/news.jsonl}
    - {name: encyclopedia, path: corpus/encyclopedia.txt}
  held_out: 0.1

vocab: {size: 2000, character_coverage: 1.0}

bert:
  recipe: fast
  model: {layers: 2, hidden: 64, heads: 2}
  batch_size: 16
  phases: [{length: 64, steps: 200}]
  held_out: {every_steps: 50}

tasks:
  topic:
    <<: &sample
      cross_fit: false  # steadier with so small a dev set, but three times as slow
      note: Sample data, model-written and model-labelled. The scores say nothing about a method.
    kind: classification
    train: topic/train.jsonl
    dev: topic/dev.jsonl
    test: topic/test.jsonl
  sentiment:
    <<: *sample
    kind: classification
    train: sentiment/train.jsonl
    dev: sentiment/dev.jsonl
    test: sentiment/test.jsonl
  pos: {<<: *sample, kind: tagging, train: pos/train.conllu, dev: pos/dev.conllu, test: pos/test.conllu}
  ner: {<<: *sample, kind: entities, train: ner/train.tsv, test: ner/test.tsv}

systems:
  bert: {type: bert, epochs: 10, length: 32, linear: false, best_epoch: false}
  majority: {type: majority}
  tfidf: {type: tfidf}
  svm: {type: svm}
  perceptron: {type: perceptron}
  best: {type: blend, of: [bert, svm, perceptron]}

seeds: 3
