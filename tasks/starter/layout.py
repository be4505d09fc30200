"""How plain text is laid out: what ends a document, and whether its lines are wrapped."""

import itertools
import statistics
from typing import Any

import regex

from bert_flax.corpus.sentences import SentenceSplitter

_ENDS_A_SENTENCE = regex.compile(r"[\p{STerm}…|:།][\p{Pe}\p{Pf}\"']*$", regex.REVERSE)
_WIDTHS = range(15, 200)  # characters; text is not wrapped to others


def layout(lines: list[str], small_files: int, split: SentenceSplitter) -> dict[str, Any]:
    """A source's settings for text that starts with `lines`, in a folder of `small_files`."""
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
    """Many lines stop inside a sentence: before lower case or, without case, at the margin."""
    if (width := max(map(len, lines))) not in _WIDTHS:
        return False
    broken = [pair for pair in itertools.pairwise(lines) if not _ENDS_A_SENTENCE.search(pair[0])]
    content = "".join(lines)
    if sum(map(str.isupper, content)) > 0.005 * len(content):
        return sum(after[0].islower() for _, after in broken) > len(lines) / 3
    return len(lines) >= 5 and sum(len(line) > 0.8 * width for line, _ in broken) > len(lines) / 3
