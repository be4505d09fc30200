"""Sources, sentences and the held-out split (section 3 of the paper)."""
