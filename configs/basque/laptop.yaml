# bert-flax run configs/basque/laptop.yaml
# The whole study in small, on 2.4M words of public text. docs/results.md has its running time and
# scores, and says where the data comes from.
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
  optimizer: {learning_rate: 1e-3, warmup_steps: 300, bias_correction: true}
  held_out: {every_steps: 500}

fasttext: null
flair: null

systems:
  mbert: null
  fasttext-wiki: null
  fasttext-crawl: null
  fasttext: null
  flair-official: null
  flair: null
  bpemb: null
  perceptron: null

seeds: 3
