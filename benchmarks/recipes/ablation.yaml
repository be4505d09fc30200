# python benchmarks/recipes.py benchmarks/recipes/ablation.yaml --jobs 2
all: [bert.checkpoint.every_steps=100000]

variants:
  paper, 2.5e-4, 300: ["bert.optimizer={learning_rate: 2.5e-4, warmup_steps: 300}"]
  paper, 5e-4, 300: ["bert.optimizer={learning_rate: 5e-4, warmup_steps: 300}"]
  paper, 5e-4, 1000: ["bert.optimizer={learning_rate: 5e-4, warmup_steps: 1000}"]
  paper, 1e-3, 1000: ["bert.optimizer={learning_rate: 1e-3, warmup_steps: 1000}"]
  paper, 2e-3, 1000: ["bert.optimizer={learning_rate: 2e-3, warmup_steps: 1000}"]

  adam, 1e-3:
    - &short >-
      bert={model: {type: modernbert, feed_forward: null, dropout: 0},
      phases: [{length: 128, steps: 630}, {length: 512, steps: 70, batch_size: 8}],
      optimizer: {type: muon, learning_rate: 3e-3, warmup_steps: 50, decay_steps: 400, beta2: 0.98,
      bias_correction: true}}
    - "bert.optimizer={type: adam, learning_rate: 1e-3}"
  adam, 2e-3: [*short, "bert.optimizer={type: adam, learning_rate: 2e-3}"]
  muon, 1.5e-3: [*short, bert.optimizer.learning_rate=1.5e-3]
  muon, 6e-3: [*short, bert.optimizer.learning_rate=6e-3]
  muon, 1.2e-2: [*short, bert.optimizer.learning_rate=1.2e-2]
  linear decay: [*short, bert.optimizer.decay_steps=null]
  decay over 200: [*short, bert.optimizer.decay_steps=200]
  30% masked: [*short, bert.masking.rate=0.3]
  40% masked: [*short, bert.masking.rate=0.4]

  BERT's layers: [*short, bert.masking.rate=0.3, bert.model.type=bert, bert.examples=packed]
  BERT's layers, on pairs: [*short, bert.masking.rate=0.3, bert.model.type=bert]
  dropout: [*short, bert.masking.rate=0.3, bert.model.dropout=0.1]
