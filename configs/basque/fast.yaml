# bert-flax run configs/basque/fast.yaml
# The model of paper.yaml with the fast recipe's layers and optimizer, for under a third of its
# arithmetic.
# It has never been trained at this size, and its learning rate is a guess: watch the first hours.
extends: paper.yaml
output: ../../runs/basque-fast

vocab: {lossless: null}

bert:
  model: {type: modernbert, feed_forward: null, dropout: 0}
  phases:
    - {length: 128, steps: 225000}
    - {length: 512, steps: 25000}
  masking: {rate: 0.3}
  optimizer:
    type: muon
    learning_rate: 5e-4
    warmup_steps: 2500
    decay_steps: 75000
    beta2: 0.98
    bias_correction: true

systems:
  bert: {dropout: 0.1, truncate: null}
