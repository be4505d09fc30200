"""Systems that need no neural network."""
