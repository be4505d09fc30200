"""The systems that are compared (section 4). Each can fit a task and then predict."""
