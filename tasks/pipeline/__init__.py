"""A config's stages, their records, and running them here or on a cluster."""
