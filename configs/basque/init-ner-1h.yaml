# Written by `bert-flax init` for about 8,000,000 words. On a 2-core CPU the run takes about 60 min,
#   of which pre-training takes 13 min.
# FacebookAI/xlm-roberta-base knows this language: on a sample, its masked-LM loss is 0.38 times
#   that of guessing pieces by their frequency. A ratio below 0.6 counts as knowing. `--model NAME`
#   tries another that may know it: orai-nlp/ElhBERTeu (CC BY 4.0), cis-lmu/glot500-base (Apache
#   2.0), jhu-clsp/mmBERT-base (MIT).
# Your model is trained from scratch, since adapting would need about 8.7 hours. It is pre-trained
#   for 1.1 epochs.
# `public` fine-tunes FacebookAI/xlm-roberta-large with no more pre-training. The first run
#   downloads its 2.2 GB.
# `best` is the model to use: it blends the others, with weights that dev chooses.
# `small` is a distilled student, fast enough to label large collections of text. It learns from the
#   labels that its `teacher` gives the corpus. `bert-flax bundle` packs it for use on other
#   machines.
# Alone, your model will probably not beat FacebookAI/xlm-roberta-base, which knows the language
#   already and is larger.
# Save this as mine.yaml. `bert-flax run mine.yaml` builds everything, and `bert-flax plan
#   mine.yaml` estimates each stage's time. docs/config-keys.md explains every key.
language: eu
output: ../../runs/basque-init-ner-1h
platform: cpu

corpus:
  sources:
    - {name: documents, path: ../../../shared/data/text/documents}
    - {name: paragraphs, path: ../../../shared/data/text/paragraphs}
    - {name: sentences, path: ../../../shared/data/text/sentences}
    - {name: more-text, path: ../../../shared/data/more-text}
  held_out: 0.004
  task_text: [ner]

vocab: {size: 8000}

bert:
  recipe: fast
  model: {layers: 3, hidden: 192, heads: 6}
  batch_size: 16
  phases:
    - {length: 128, steps: 7590}
  precision: bfloat16

fasttext: {dim: 100, buckets: 200000, min_count: 5}

tasks:
  ner: {kind: entities, train: ../../../shared/data/benchmarks/eiec/eu-train.tsv, test: ../../../shared/data/benchmarks/eiec/eu-test.tsv}

systems:
  bert: {type: bert, precision: bfloat16, linear: false}
  public: {type: bert, model: FacebookAI/xlm-roberta-large, recipe: adapt, freeze_layers: 12, keep_layers: 18, dropout: 0, seeds: 2, precision: bfloat16, linear: false, context: true}
  perceptron: {type: perceptron, seeds: 1}
  best: {type: blend, of: [public, bert, perceptron]}
  small: {type: bert, teacher: best, layers: 3, hidden: 256, teacher_words: 300000, seeds: 1}
  majority: {type: majority, seeds: 1}
seeds: 1
