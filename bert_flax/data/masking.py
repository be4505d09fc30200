"""Whole-word masking, for a batch at a time."""

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import Field

from bert_flax.language.characters import is_unspaced
from bert_flax.settings import Settings
from bert_flax.vocab.tokenizer import Tokenizer


class MaskingConfig(Settings):
    rate: float = Field(0.15, gt=0, le=0.8)
    """The share of each example's positions to predict."""
    whole_words: bool = True
    """Mask all of a word's pieces together. In a script without spaces each piece is on its own."""

    def budget(self, length: np.ndarray | int) -> np.ndarray:
        """How many pieces to predict in an example of this length."""
        return np.maximum(1, np.rint(self.rate * length)).astype(np.int32)


def word_starts(tokenizer: Tokenizer) -> Bool[np.ndarray, "pieces"]:
    """For each id, whether its piece opens something to be masked as a whole.

    In a script without spaces, a "word" would be a clause, too long ever to be masked. So there
    every piece counts as a word, as does the first byte of any character of three bytes or more.
    """
    starts = tokenizer.starts_word | [is_unspaced(text) for _, text in tokenizer.spellings]
    starts[[number for number, byte in tokenizer.byte_pieces.items() if byte >= 0xE0]] = True
    return starts


def choose_words(
    starts: Bool[np.ndarray, "batch length"],
    is_text: Bool[np.ndarray, "batch length"],
    budget: Int[np.ndarray, "batch"],
    draws: Float[np.ndarray, "batch length"],
) -> Bool[np.ndarray, "batch length"]:
    """Take words in random order until the budget is spent, passing over any that overshoots."""
    batch, length = starts.shape
    rows = np.arange(batch)
    # Words are numbered through the batch. Number 0 of each row is everything that is not text.
    word = np.cumsum(starts & is_text, axis=1) * is_text + length * rows[:, None]
    sizes = np.bincount(word[is_text], minlength=batch * length)

    order = np.argsort(draws, axis=1) + length * rows[:, None]
    sizes = sizes[order]
    taken = np.cumsum(sizes, axis=1) <= budget[:, None]
    left = budget - (sizes * taken).sum(axis=1)
    while (fits := ~taken & (sizes > 0) & (sizes <= left[:, None])).any():
        row = np.flatnonzero(fits.any(axis=1))
        first = fits[row].argmax(axis=1)
        taken[row, first] = True
        left[row] -= sizes[row, first]

    chosen = np.zeros(batch * length, bool)
    chosen[order[taken]] = True
    return chosen[word] & is_text


def corrupt(
    originals: Int[np.ndarray, "n"],
    action: Float[np.ndarray, "n"],
    pick: Float[np.ndarray, "n"],
    tokenizer: Tokenizer,
) -> Int[np.ndarray, "n"]:
    """80% become [MASK], 10% a random piece, 10% stay. A random [SEP] would be a false boundary."""
    random = tokenizer.ordinary[(pick * len(tokenizer.ordinary)).astype(np.int32)]
    return np.select([action < 0.8, action < 0.9], [tokenizer.special.mask, random], originals)
