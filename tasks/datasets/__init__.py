"""Task data (section 4 of the paper)."""
