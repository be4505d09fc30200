"""Fine-tuning a BERT or one of its relatives."""
