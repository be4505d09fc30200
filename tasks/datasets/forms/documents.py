"""Finding where documents start in a file that has a word on each line."""

import re

from bert_flax import text
from bert_flax.files import Path
from tasks.labels.records import Record

_START = re.compile(r"# ?newdoc\b|-DOCSTART-")


def mark_documents(path: Path, sentences: list[Record]) -> None:
    """Set the field `starts_document` on the first sentence of each document."""
    starts = [number for number, line in text.lines(path) if _START.match(line)][::-1]
    for where, fields in sentences:
        while starts and starts[-1] < int(where.rpartition(":")[2]):
            starts.pop()
            fields["starts_document"] = True
