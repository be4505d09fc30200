"""How plain text is laid out: what ends a document, and whether its lines are wrapped."""

import itertools
import statistics
from typing import Any

import regex

from bert_flax.corpus.sentences import SentenceSplitter

_ENDS_A_SENTENCE = regex.compile(r"[\p{STerm}…|:།][\p{Pe}\p{Pf}\"']*$", regex.REVERSE)
_WIDTHS = range(15, 200)  # the line lengths, in characters, that text may be wrapped to


def layout(lines: list[str], small_files: int, split: SentenceSplitter) -> dict[str, Any]:
    """The `documents` and `unwrap` settings for a file that starts with `lines`.

    `small_files` is how many files its source has if they are the size of articles, or else 0.
    """
    filled = [line for line in lines if line] or [""]
    gaps = sum(bool(line) and not after for line, after in itertools.pairwise(lines[:-1]))
    if _is_wrapped(filled):
        return {"unwrap": True, "documents": "file" if small_files >= 20 else "blank-line"}
    sentences = statistics.mean(len(split(line[:5000])) for line in filled)
    if small_files >= 20 or (
        small_files >= 4 and sentences < 2 and not 3 <= gaps < len(filled) / 2
    ):
        return {"documents": "file"}
    return {"documents": "blank-line" if gaps >= 3 else "line"}


def _is_wrapped(lines: list[str]) -> bool:
    """Whether many lines end inside a sentence.

    Such a line is followed by a lower-case letter or, in a script without case, is nearly full.
    """
    if (width := max(map(len, lines))) not in _WIDTHS:
        return False
    broken = [pair for pair in itertools.pairwise(lines) if not _ENDS_A_SENTENCE.search(pair[0])]
    content = "".join(lines)
    if sum(map(str.isupper, content)) > 0.005 * len(content):
        return sum(after[0].islower() for _, after in broken) > len(lines) / 3
    return len(lines) >= 5 and sum(len(line) > 0.8 * width for line, _ in broken) > len(lines) / 3
