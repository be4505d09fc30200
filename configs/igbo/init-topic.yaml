# Written by `bert-flax init` for about 990,000 words. On a 2-core CPU the run takes about 30 min,
#   of which pre-training takes 16 min.
# FacebookAI/xlm-roberta-base does not know this language: on a sample, its masked-LM loss is 0.95
#   times that of guessing pieces by their frequency. A ratio below 0.6 counts as knowing. `--model
#   NAME` tries another that may know it: Davlan/afro-xlmr-base (MIT), Davlan/afro-xlmr-large-76L
#   (MIT), cis-lmu/glot500-base (Apache 2.0), jhu-clsp/mmBERT-base (MIT).
# Your model is trained from scratch, since adapting would need about 29 hours. It is pre-trained
#   for 6.5 epochs.
# There is no time to also fine-tune FacebookAI/xlm-roberta-base itself, for comparison.
# `best` is the model to use: it blends the others, with weights that dev chooses.
# Save this as mine.yaml. `bert-flax run mine.yaml` builds everything, and `bert-flax plan
#   mine.yaml` estimates each stage's time. docs/config-keys.md explains every key.
language: ig
output: ../../runs/igbo-init-topic
platform: cpu

corpus:
  sources:
    - {name: text, path: ../../../shared/data/igbo/text, documents: line}
  held_out: 0.03
  task_text: [topic]

vocab: {size: 8000}

bert:
  recipe: fast
  model: {layers: 3, hidden: 192, heads: 6}
  batch_size: 16
  phases:
    - {length: 128, steps: 4300}

fasttext: {dim: 100, buckets: 200000, min_count: 5}

tasks:
  topic: {kind: classification, train: [../../../shared/data/igbo/topic/train.tsv, ../../../shared/data/igbo/topic/dev.tsv, ../../../shared/data/igbo/topic/test.tsv], folds: 5}

systems:
  bert: {type: bert, linear: false}
  svm: {type: svm, stems: true, strengths: [0.3, 1, 3], seeds: 1}
  best: {type: blend, of: [bert, svm]}
  majority: {type: majority, seeds: 1}
seeds: 1
