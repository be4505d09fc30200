"""The SentencePiece vocabulary and the one tokenizer made from it (section 3.3)."""
