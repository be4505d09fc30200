# bert-flax run configs/basque/treebank.yaml
# Tags, lemmas and trees for UD Basque 1.2: XLM-R base, a model from scratch, and the baseline.
language: eu
output: ../../runs/basque-treebank
data_dir: ../../../shared/data/benchmarks

corpus:
  sources:
    - {name: documents, path: ../../../shared/data/text/documents}
    - {name: paragraphs, path: ../../../shared/data/text/paragraphs}
    - {name: sentences, path: ../../../shared/data/text/sentences}
    - {name: more-text, path: ../../../shared/data/more-text}
  held_out: 0.004
  remove_overlap: [treebank]
  task_text: [treebank]

vocab: {size: 8000, lossless: true}

bert:
  recipe: fast
  model: {layers: 3, hidden: 192, heads: 6}
  batch_size: 16
  phases:
    - {length: 128, steps: 2500}

tasks:
  treebank: {benchmark: ud-basque, kind: treebank}

systems:
  xlm-r:
    type: bert
    model: FacebookAI/xlm-roberta-base
    epochs: 10
    batch_size: 16
    learning_rate: 8e-5
    warmup: 0.1
    layer_decay: 0.9
    best_epoch: true
    precision: bfloat16 # for a CPU that has it; on any other, leave this out
  bert: {type: bert}
  perceptron: {type: perceptron}

seeds: 1
