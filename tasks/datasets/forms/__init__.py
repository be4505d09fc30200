"""The formats of task files. Each is read into records, which `read.py` turns into examples."""
