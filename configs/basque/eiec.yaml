# bert-flax run configs/basque/eiec.yaml
# A try at BERTeus's published 87.06 on EIEC, from a public model on 2 cores.
language: eu
output: ../../runs/basque-eiec
data_dir: ../../../shared/data/benchmarks

tasks:
  ner: {benchmark: eiec}

systems:
  xlm-r-large:
    type: bert
    model: FacebookAI/xlm-roberta-large
    epochs: 5
    batch_size: 16
    learning_rate: 3e-5
    warmup: 0.1
    layer_decay: 0.95
    crf: true
    best_epoch: true
    precision: bfloat16 # for a CPU that has it; on any other, leave this out

seeds: 1
