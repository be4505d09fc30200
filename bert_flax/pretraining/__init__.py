"""Pre-training BERT on the engine (section 3.3): its config, objective, costs and plan."""
