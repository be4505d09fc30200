"""The floor for the paper's other two model families, fastText and Flair."""

__all__: list[str] = []
