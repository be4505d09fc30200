# bert-flax run configs/basque/warm.yaml
# mBERT moved to a Basque vocabulary, for as few steps as show the effect on 2 cores. A model worth
# using needs hundreds of times as many. docs/results.md has the curves.
extends: laptop.yaml
output: ../../runs/basque-warm

vocab: {size: 16000}

bert:
  init: {model: google-bert/bert-base-multilingual-cased, embedding_steps: 30}
  model: null
  batch_size: 8
  phases: [{length: 128, steps: 30}]
  optimizer: {learning_rate: 5e-5, warmup_steps: 6, bias_correction: true}
  held_out: {every_steps: 15, examples: 64}
  log_every: 15

flair: null

systems:
  bert: {tasks: [ner], learning_rate: 5e-5, batch_size: 8, seeds: 1}
  control: null
  fasttext: null
  flair: null
  bpemb: null
