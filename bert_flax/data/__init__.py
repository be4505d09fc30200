"""From the corpus to masked sentence pairs, with NumPy alone (section 3.3)."""
