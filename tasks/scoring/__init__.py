"""Scoring files, and the statistics behind the report. Scores are in percent."""
