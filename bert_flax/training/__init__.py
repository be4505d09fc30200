"""Pre-training on a device mesh (section 3.3)."""
