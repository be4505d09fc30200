# bert-flax run configs/basque/basqueglue.yaml
# A small model from scratch and the baselines on eight of BasqueGLUE's nine tasks, and on the
# treebank. For the ninth and the mean, put wic's train.zip under data_dir and add
# `wic: {benchmark: wic}`.
language: eu
output: ../../runs/basque-basqueglue
data_dir: ../../../shared/data/benchmarks

corpus:
  sources:
    - {name: documents, path: ../../../shared/data/text/documents}
    - {name: paragraphs, path: ../../../shared/data/text/paragraphs}
    - {name: sentences, path: ../../../shared/data/text/sentences}
    - {name: more-text, path: ../../../shared/data/more-text}
  held_out: 0.004
  # No `task_text`: some tasks' training sentences are in other tasks' test sets.
  remove_overlap: [nerc-id, nerc-od, intent, slot, bhtc, bec, vaxx, qnli, coref, treebank]

vocab: {size: 8000, lossless: true}

bert:
  recipe: fast
  model: {layers: 3, hidden: 192, heads: 6}
  batch_size: 16
  phases:
    - {length: 128, steps: 2500}

tasks:
  nerc-id: {benchmark: nerc-id}
  nerc-od: {benchmark: nerc-od}
  intent: {benchmark: intent}
  slot: {benchmark: slot}
  bhtc: {benchmark: bhtc}
  bec: {benchmark: bec}
  vaxx: {benchmark: vaxx}
  qnli: {benchmark: qnli}
  coref: {benchmark: coref}
  treebank: {benchmark: ud-basque, kind: treebank}

systems:
  bert: {type: bert}
  perceptron: {type: perceptron}
  svm: {type: svm}
  majority: {type: majority}

seeds: 1
