"""Examples and their labels: names, entity tags, and spans of characters."""
