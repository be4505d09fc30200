# bert-flax run configs/igbo/rival.yaml
# Adds XLM-R base on NER to the run of init.yaml, as `init` does when the budget has room for it.
extends: init.yaml

systems:
  xlm-r:
    type: bert
    model: FacebookAI/xlm-roberta-base
    recipe: adapt
    tasks: [ner]
