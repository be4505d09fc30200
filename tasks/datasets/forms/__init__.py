"""The forms of task file. Each is read into records, which `read.py` makes into examples."""
