"""Predicting without JAX: the model that runs and bundles share, its records, and its files."""
