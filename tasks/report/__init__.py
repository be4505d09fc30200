"""What a run tells its reader: the report, the model cards and the terminal's tables."""
