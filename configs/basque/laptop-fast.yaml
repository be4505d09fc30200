# bert-flax run configs/basque/laptop-fast.yaml
# The BERT of laptop.yaml with the fast recipe's layers and optimizer, for under a third of its
# arithmetic.
# docs/results.md has its held-out loss, and what each setting adds.
extends: laptop.yaml
output: ../../runs/basque-laptop-fast

bert:
  model: {type: modernbert, feed_forward: null, dropout: 0}
  phases:
    - {length: 128, steps: 630}
    - {length: 512, steps: 70, batch_size: 8}
  masking: {rate: 0.3}
  optimizer:
    type: muon
    learning_rate: 3e-3
    warmup_steps: 50
    decay_steps: 400
    beta2: 0.98
    bias_correction: true

fasttext: null
flair: null

systems:
  bert: {dropout: 0.1}
  control: {dropout: 0.1}
  fasttext: null
  flair: null
  bpemb: null
  perceptron: {clusters: null}
