# bert-flax run configs/quickstart.yaml
# The same run as `bert-flax quickstart`. Its settings lie beside the sample, to be installed with it.
extends: ../tasks/sample/quickstart.yaml
output: ../runs/quickstart
