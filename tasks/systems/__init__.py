"""The systems that a config compares. Each can be fitted to a task, and then predict."""
