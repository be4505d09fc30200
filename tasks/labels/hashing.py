"""Hashes that stand for the training set's words in a model that is handed on."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")

# With a million features, about one look-up in 300 million finds another feature's weight.
_BYTES = 6


def hashed(text: str) -> str:
    """The same on every machine, unlike Python's `hash`. Stored models depend on it."""
    return hashlib.blake2s(text.encode(), digest_size=_BYTES).hexdigest()


def hashes(texts: Iterable[str]) -> list[str]:
    """Sorted by hash, since the texts' own order would help to guess them."""
    return sorted(map(hashed, texts))


def hashed_keys(table: Mapping[str, T]) -> dict[str, T]:
    by_hash = {hashed(text): value for text, value in table.items()}
    return {key: by_hash[key] for key in sorted(by_hash)}
