"""Reading a task's files and making its splits (section 4 of the paper)."""
