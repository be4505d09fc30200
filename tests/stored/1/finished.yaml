language: eu
output: finished
corpus:
  sources: [{name: news, path: news.jsonl}]
  held_out: 0.2
vocab: {size: 200}
bert:
  model: {layers: 1, hidden: 8, heads: 2, positions: 32, dropout: 0}
  batch_size: 8
  phases: [{length: 16, steps: 6}]
  optimizer: {learning_rate: 1e-2, warmup_steps: 2}
  checkpoint: {every_steps: 3}
  log_every: 1
fasttext: {dim: 4, epochs: 2, min_count: 3, buckets: 100, threads: 1}
flair: {hidden: 4, embedding: 4, length: 50, batch_size: 16, epochs: 1, learning_rate: 1}
tasks:
  ner: {kind: entities, train: ner-train.tsv, test: ner-test.tsv}
  topic: {kind: classification, train: topic-train.jsonl, test: topic-test.jsonl}
systems:
  bert: {type: bert, length: 32, crf: true, learning_rate: 1e-2}
  stacked: {type: stacked, hidden: 4, epochs: 2, tasks: [ner]}
  bpemb: {type: bpemb, pieces: 100, dim: 4, threads: 1, hidden: 4, epochs: 2, tasks: [topic]}
  majority: {type: majority}
  tfidf: {type: tfidf}
  perceptron: {type: perceptron, clusters: false, epochs: 2}
  vote: {type: ensemble, of: [perceptron, majority]}
seeds: 1
