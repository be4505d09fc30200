# bert-flax run configs/igbo/ner-curve.yaml
# How Igbo NER improves with more labelled sentences. It adds to the run of init.yaml.
extends: init.yaml

tasks:
  ner: {train_sizes: [100, 250, 500, 1000]}
