"""BiLSTM taggers and classifiers over frozen word vectors."""
