# bert-flax quickstart, or for every seed: bert-flax run configs/quickstart.yaml
# Every stage on 7,000 words, in about a minute on 2 cores. It shows that the parts work together.
# So little text makes no useful model: expect scores little above guessing.
extends: core.yaml

fasttext: {dim: 32, epochs: 50, min_count: 2, buckets: 20000, subsampling: 1e-2, threads: 1, position_weights: false}
flair: {hidden: 64, length: 50, batch_size: 16, epochs: 2}

systems:
  fasttext: {type: fasttext, hidden: 32, epochs: 15, batch_size: 8}
  flair: {type: flair, hidden: 32, epochs: 15, batch_size: 8}
  bpemb: {type: bpemb, dim: 16, threads: 1, hidden: 32, epochs: 15, batch_size: 8, tasks: [pos]}
