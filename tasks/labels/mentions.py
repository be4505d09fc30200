"""Two spans in a text, or one in each of two, kept as marks inside the texts.

Offsets would go wrong whenever a text is normalised. The marks are Unicode noncharacters, which
are reserved for such use.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tasks.labels.example import Inputs

_EDGES = ("\ufdd0", "\ufdd1"), ("\ufdd2", "\ufdd3")  # each span's start and end
_MARKS = "".join(map("".join, _EDGES))
_MARK = re.compile(f"[{_MARKS}]")
_BRACKETS = re.compile(r"\[([^][]+)\]")


class Mention(NamedTuple):
    text: int  # 0, or 1 in the second text of a pair
    start: int  # in characters
    end: int


def marked(texts: Sequence[str], mentions: Sequence[Mention]) -> Inputs:
    """The texts with marks around the two mentions, which may come in any order and may overlap."""
    edges = [(text, at) for text, start, end in mentions for at in (start, end)]
    found = [_MARK.sub("\ufffd", text) for text in texts]
    for (text, at), mark in sorted(zip(edges, _MARKS, strict=True), reverse=True):
        found[text] = found[text][:at] + mark + found[text][at:]
    return tuple(found)


def unmarked(inputs: Inputs) -> tuple[Inputs, tuple[Mention, Mention]]:
    """The inverse of `marked`."""
    edges = {
        match[0]: (text, match.start() - earlier)
        for text, part in enumerate(inputs)
        for earlier, match in enumerate(_MARK.finditer(part))
    }
    first, second = (Mention(*edges[a], edges[b][1]) for a, b in _EDGES)
    return without_marks(inputs), (first, second)


def is_marked(inputs: Inputs) -> bool:
    """Whether `marked` could have made these."""
    if sorted(_MARK.findall("".join(inputs))) != list(_MARKS):
        return False
    spans = zip((inputs[0], inputs[-1]), _EDGES, strict=True)
    texts = (re.search(f"{start}(.*){end}", text, re.DOTALL) for text, (start, end) in spans)
    return all(found and _MARK.sub("", found[1]) for found in texts)


def without_marks(inputs: Inputs) -> Inputs:
    return tuple(_MARK.sub("", text) for text in inputs)


def bracketed(inputs: Inputs) -> Inputs:
    """The texts with brackets for marks, as in `[Ane] said that [she] would come.`"""
    return tuple(text.translate(str.maketrans(_MARKS, "[][]")) for text in inputs)


def from_brackets(texts: Inputs) -> Inputs | None:
    """The inverse of `bracketed`, or None unless there are two spans and every text has one."""
    found = [(at, match) for at, text in enumerate(texts) for match in _BRACKETS.finditer(text)]
    if [at for at, _ in found] != [0, len(texts) - 1]:
        return None
    mentions = []
    for number, (at, match) in enumerate(found):
        start = match.start() - 2 * (number - at)  # an earlier pair in this text is gone
        mentions.append(Mention(at, start, start + len(match[1])))
    return marked([_BRACKETS.sub(r"\1", text) for text in texts], mentions)
