# Written by `bert-flax init` for about 1,100,000 words. On a 2-core CPU the run takes about 12 min,
#   of which pre-training takes 7 min.
# FacebookAI/xlm-roberta-base does not know this language: on a sample, its masked-LM loss is 1.00
#   times that of guessing pieces by their frequency. A ratio below 0.6 counts as knowing.
# Your model is trained from scratch, since adapting would need about 24 hours. It is pre-trained
#   for 4.5 epochs.
# There is no time to also fine-tune FacebookAI/xlm-roberta-base itself, for comparison.
# Save this as mine.yaml. `bert-flax run mine.yaml` builds everything, and `bert-flax plan
#   mine.yaml` estimates each stage's time. docs/config-keys.md explains every key.
language: ig
output: ../../runs/igbo-init

corpus:
  sources:
    - {name: text, path: ../../../shared/data/igbo/text, documents: line}
  held_out: 0.03
  remove_overlap: [topic, pos, ner]
  task_text: [topic, pos, ner]

vocab: {size: 8000, lossless: true}

bert:
  recipe: fast
  model: {layers: 3, hidden: 128, heads: 4}
  batch_size: 16
  phases:
    - {length: 128, steps: 3130}

fasttext: {dim: 100, buckets: 200000, min_count: 5}

tasks:
  topic: {kind: classification, train: ../../../shared/data/igbo/topic/train.tsv, dev: ../../../shared/data/igbo/topic/dev.tsv, test: ../../../shared/data/igbo/topic/test.tsv}
  pos: {kind: tagging, train: ../../../shared/data/igbo/pos/train.txt, dev: ../../../shared/data/igbo/pos/dev.txt, test: ../../../shared/data/igbo/pos/test.txt}
  ner: {kind: entities, train: ../../../shared/data/igbo/ner/train.txt, dev: ../../../shared/data/igbo/ner/dev.txt, test: ../../../shared/data/igbo/ner/test.txt}

systems:
  bert: {type: bert}
  perceptron: {type: perceptron, clusters: true}
  svm: {type: svm, seeds: 1}
  majority: {type: majority, seeds: 1}
seeds: 1
