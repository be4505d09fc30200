"""BERT as pure Flax modules (section 3.3)."""
