"""Results and plans, laid out for reading."""
