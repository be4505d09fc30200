"""fastText's format: a text on each line, with `__label__NAME` before or after it."""

import itertools
import re
from collections.abc import Iterator

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.forms.comments import is_comment
from tasks.labels.records import Record

_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")


def is_fasttext(path: Path, *, needs_label: bool) -> bool:
    """Whether the first line has a `__label__` or, without `needs_label`, any early line does."""
    first = itertools.islice(_lines(path), 1 if needs_label else 1000)
    return any(_LABEL.search(line) for _, line in first)


def read_fasttext(path: Path, *, needs_label: bool) -> Iterator[Record]:
    for number, line in _lines(path):
        labels = _LABEL.findall(line)
        if needs_label and not labels:
            raise UserError(
                f"{path}:{number}: this line has no `__label__`. Give each text one line, and a "
                "label."
            )
        yield Record(
            f"{path}:{number}", {"text": _LABEL.sub("", line).strip(" \t"), "label": labels}
        )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in text.lines(path):
        if line.strip() and (_LABEL.search(line) or not is_comment(line)):
            yield number, line
