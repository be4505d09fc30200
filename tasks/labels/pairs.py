"""Two texts that a file gives in one cell, as SemRel does."""

import re

from tasks.labels.example import Inputs

# Some files write a line break or a tab as a backslash and a letter.
_BREAK = re.compile(r"(?:[\r\n\t]|\\[nt]|\[SEP\]|</s>|\|\|\|)(?:\s|\\[nt]|</s>)*+")


def split_pair(text: str) -> Inputs:
    """The two texts on either side of a line break, a tab or a mark, or else the text alone."""
    parts = tuple(filter(None, map(str.strip, _BREAK.split(text))))
    return parts if len(parts) == 2 else (text,)
