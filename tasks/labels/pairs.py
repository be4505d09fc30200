"""Two texts that a file gives in one cell, as SemRel does."""

import re

from tasks.labels.example import Inputs

# Some files write a line break or a tab as a backslash and a letter.
_MARK = r"[\r\n\t\v\x85\u2028\u2029]|\\[nt]|\[SEP\]|</s>|<br\s*/?>|\|\|\|"
_BREAK = re.compile(rf"(?:{_MARK})(?:\s|{_MARK})*+")


def split_pair(text: str) -> Inputs:
    """The two texts on either side of a line break, a tab or a mark, or else the text alone."""
    parts = tuple(filter(None, map(str.strip, _BREAK.split(text))))
    return parts if len(parts) == 2 else (text,)
