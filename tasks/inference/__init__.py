"""Predicting without a study or JAX: records of predictions, bundles, and their server."""
