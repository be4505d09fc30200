# bert-flax run configs/basque/treebank.yaml
# Tags, lemmas and trees for UD Basque 1.2, from XLM-R base. basqueglue.yaml has a model
# from scratch and the baselines.
language: eu
output: ../../runs/basque-treebank
data_dir: ../../../shared/data/benchmarks

tasks:
  treebank: {benchmark: ud-basque, kind: treebank}

systems:
  xlm-r:
    type: bert
    model: FacebookAI/xlm-roberta-base
    epochs: 5
    batch_size: 16
    learning_rate: 8e-5
    warmup: 0.1
    layer_decay: 0.9
    best_epoch: true

seeds: 1
