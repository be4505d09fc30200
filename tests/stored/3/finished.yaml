language: eu
output: finished
corpus:
  sources: [{name: news, path: news.jsonl}]
  held_out: 0.2
vocab: {size: 500}
bert:
  model: {layers: 3, hidden: 8, heads: 2, positions: 32, dropout: 0}
  batch_size: 8
  phases: [{length: 16, steps: 6}]
  optimizer: {learning_rate: 1e-2, warmup_steps: 2}
  checkpoint: {every_steps: 3}
  log_every: 1
fasttext: {dim: 4, epochs: 2, min_count: 3, buckets: 100, threads: 1}
flair: {hidden: 4, embedding: 4, length: 50, batch_size: 16, epochs: 1, learning_rate: 1}
tasks:
  ner:
    kind: entities
    train: [ner-train.tsv, {path: ner-people.tsv, annotated: [PER]}]
    test: ner-test.tsv
  passages: {kind: entities, train: train.conll, test: test.conll, names: names.csv}
  topic: {kind: classification, train: topic-train.jsonl, test: topic-test.jsonl}
  trees: {kind: treebank, train: trees-train.conllu, test: trees-test.conllu}
  tags: {kind: multilabel, train: tags-train.jsonl, test: tags-test.jsonl}
  stars: {kind: regression, train: stars-train.jsonl, test: stars-test.jsonl}
  spans: {kind: span_pair, train: spans-train.jsonl, test: spans-test.jsonl}
  study:
    kind: classification
    train: topic-train.jsonl
    folds: 2
    train_sizes: [4]
    more_tests: {other: topic-test.jsonl}
systems:
  bert:
    type: bert
    tasks: [ner, topic, trees]
    epochs: 3
    length: 32
    crf: true
    linear: true
    learning_rate: 1e-2
  middle:
    type: bert
    tasks: [passages, topic]
    freeze_layers: 1
    keep_layers: 2
    context: true
    seeds: 2
    epochs: 30
    length: 32
    learning_rate: 1e-2
  head: {type: bert, tasks: [ner], freeze_layers: 2, keep_layers: 2, epochs: 2, length: 32}
  best: {type: blend, of: [middle, perceptron, tfidf], tasks: [passages, topic]}
  small: {type: bert, teacher: best, layers: 1, teacher_words: 100, epochs: 1, tasks: [topic]}
  stacked: {type: stacked, hidden: 4, epochs: 2, tasks: [ner]}
  bpemb: {type: bpemb, pieces: 100, dim: 4, threads: 1, hidden: 4, epochs: 2, tasks: [topic]}
  majority: {type: majority}
  tfidf: {type: tfidf, tasks: [topic]}
  svm: {type: svm, tasks: [tags, stars, spans, study]}
  perceptron: {type: perceptron, epochs: 2}
  vote: {type: ensemble, of: [perceptron, majority], tasks: [ner]}
seeds: 1
