"""The heads: how the logits of a network are trained, decoded and exported."""
