# bert-flax run configs/basque/mbert.yaml
# The paper's mBERT row for POS and NER, on its own data and with its settings: a check of
# everything from the task readers to the scorer. Published: POS 96.37, NER 81.52.
language: eu
output: ../../runs/basque-mbert
data_dir: ../../../shared/data/benchmarks

tasks:
  ner: {benchmark: eiec, augment: false}
  pos: {benchmark: ud-basque, augment: false}

systems:
  mbert: {type: bert, model: google-bert/bert-base-multilingual-cased}

seeds: 1
