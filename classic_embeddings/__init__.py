"""The paper's other two model families: fastText vectors and Flair language models."""

__all__: list[str] = []
