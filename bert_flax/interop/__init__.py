"""To and from the transformers library's folders."""
