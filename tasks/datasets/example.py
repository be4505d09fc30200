"""Older import paths, until their users take these from `tasks.labels` and `tasks.kinds`."""

from typing import Any, Literal

from tasks.labels.example import Example, Inputs, Labels

Kind: Any = Literal["classification", "tagging", "entities"]

__all__ = ["Example", "Inputs", "Kind", "Labels"]
