extends: finished.yaml
output: paused
bert:
  model: {type: modernbert}
  optimizer: {type: muon}
flair: {checkpoint_minutes: 1e-9}
tasks: null
systems: null
