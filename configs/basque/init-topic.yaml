# Written by `bert-flax init` for about 8,200,000 words. On a 2-core CPU the run takes about 58 min.
# FacebookAI/xlm-roberta-base knows this language: on a sample, its masked-LM loss is 0.36 times
#   that of guessing pieces by their frequency. A ratio below 0.6 counts as knowing. `--model NAME`
#   tries another that may know it: orai-nlp/ElhBERTeu (CC BY 4.0), cis-lmu/glot500-base (Apache
#   2.0), jhu-clsp/mmBERT-base (MIT).
# The time all goes to the public model, which gains most from it. With more --hours, or with
#   `--recipe fast`, the run also pre-trains a model of your own.
# `public` fine-tunes FacebookAI/xlm-roberta-large with no more pre-training. The first run
#   downloads its 2.2 GB.
# `best` is the model to use: it blends the others, with weights that dev chooses.
# Save this as mine.yaml. `bert-flax run mine.yaml` builds everything, and `bert-flax plan
#   mine.yaml` estimates each stage's time. docs/config-keys.md explains every key.
language: eu
output: ../../runs/basque-init-topic
platform: cpu

corpus:
  sources:
    - {name: documents, path: ../../../shared/data/text/documents}
    - {name: paragraphs, path: ../../../shared/data/text/paragraphs}
    - {name: sentences, path: ../../../shared/data/text/sentences}
    - {name: more-text, path: ../../../shared/data/more-text}
  held_out: 0.004
  task_text: [topic]

tasks:
  topic: {kind: classification, train: ../../../shared/data/benchmarks/basqueglue/bhtc/train.jsonl, dev: ../../../shared/data/benchmarks/basqueglue/bhtc/val.jsonl, test: ../../../shared/data/benchmarks/basqueglue/bhtc/test.jsonl}

systems:
  public: {type: bert, model: FacebookAI/xlm-roberta-large, recipe: adapt, freeze_layers: 12, keep_layers: 16, dropout: 0, steps: 450, linear: false}
  svm: {type: svm, stems: true, strengths: [0.3, 1, 3], seeds: 1}
  best: {type: blend, of: [public, svm]}
  majority: {type: majority, seeds: 1}
seeds: 1
