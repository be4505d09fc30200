"""The whole config, its stages, and running them."""
