"""What the neural systems share: batching, recipes, and fitting a head on the engine."""
