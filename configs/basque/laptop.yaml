# bert-flax run configs/basque/laptop.yaml
# The whole study in small, on 2.4M words of public text, sized for about four hours on 2 cores.
# docs/results.md has its scores, and says where the data comes from.
extends: paper.yaml
output: ../../runs/basque-laptop
data_dir: ../../../shared/data/benchmarks

corpus:
  sources:
    - {name: documents, path: ../../../shared/data/text/documents}
    - {name: paragraphs, path: ../../../shared/data/text/paragraphs}
    - {name: sentences, path: ../../../shared/data/text/sentences}
  held_out: 0.02
  remove_overlap: [topic]

vocab: {size: 8000}

bert:
  model: {layers: 4, hidden: 256, heads: 4, feed_forward: 1024}
  batch_size: 32
  phases:
    - {length: 128, steps: 2700}
    - {length: 512, steps: 300, batch_size: 8}
  optimizer: {learning_rate: 1e-3, warmup_steps: 1000}
  held_out: {every_steps: 500}

fasttext: {dim: 100, epochs: 10, min_count: 3, buckets: 500000}
flair: {hidden: 256, length: 100, batch_size: 50, epochs: 1}

systems:
  mbert: null
  fasttext-wiki: null
  fasttext-crawl: null
  flair-official: null
  fasttext: {hidden: 128, epochs: 20}
  flair: {hidden: 128, epochs: 15}
  bert: {learning_rate: [3e-4, 1e-3], batch_size: 16, warmup: 0.1}
  control: {type: bert, pretrained: false, learning_rate: [3e-4, 1e-3], batch_size: 16, warmup: 0.1}
  tfidf: {tasks: [topic, sentiment]}
  svm: {tasks: [topic, sentiment]}
  bpemb: {hidden: 128, epochs: 20}
  perceptron: {tasks: [pos, ner]}

seeds: 3
