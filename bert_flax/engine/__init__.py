"""The training engine: mesh, step, loop, checkpoints and logs. It knows no model."""
