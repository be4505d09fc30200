"""Cutting raw text into words as a task's training set is cut."""
