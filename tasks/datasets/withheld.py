"""Files that lack their texts: the words are blanked, or a path stands for each text."""

import re
from collections.abc import Sequence

from bert_flax.errors import UserError
from tasks.labels.records import Record, WarningCounts

# Where Label Studio keeps a file that was uploaded, or that lies in a storage of its own.
_UPLOAD = re.compile(
    r"(?:https?://[^/\s]+)?"
    r"(?:/data/(?:upload|local-files)/|/storage-data/uploaded/|/tasks/\d+/(?:presign|resolve)/).*"
    r"|upload/\d+/.*|(?:s3|gs|azure-blob)://\S+"
)
_PATH = re.compile(
    r"(?:\S+|(?:[A-Za-z]:\\|[.~]?/).+)\.(?:txt|text|md|json|xml|docx?|odt|rtf|pdf)(?:\?\S*)?"
    r"|(?:[\w .-]+[/\\])+[\w .-]+\.[a-z]{2,4}|(?:[A-Za-z]:\\|[.~]?/)(?:[\w .-]+[/\\])+[\w.-]+"
    r"|[^\s:]+\.html?",  # the address of a web page may be what is classified
    re.IGNORECASE,
)
_BLANKED = re.compile(r"[_\s]*_[_\s]*")


def check_texts(records: Sequence[Record]) -> None:
    """Refuse a file whose records hold only stand-ins for their texts."""
    texts = [(record.where, _text_of(record)) for record in records]
    paths = [(where, text) for where, text in texts if _UPLOAD.fullmatch(text)]
    if not paths and 2 * sum(bool(_PATH.fullmatch(text)) for _, text in texts) > len(texts):
        paths = [(where, text) for where, text in texts if _PATH.fullmatch(text)]
    if paths:
        where, path = paths[0]
        raise UserError(
            f"{where}: the export lacks the texts: `{path[:60]}` is only a file's path. Put each "
            "file's content in place of its path. In Label Studio, import the texts as JSON or "
            "CSV, or as a list of tasks."
        )
    blanked = [where for where, text in texts if _BLANKED.fullmatch(text)]
    if 2 * len(blanked) > len(texts):
        raise UserError(
            f"{blanked[0]}: the words are withheld: `_` stands for them in {len(blanked):,} of "
            f"{len(texts):,} items. Its publisher's README should say how to restore them."
        )


def without_blanked(records: list[Record], tally: WarningCounts) -> list[Record]:
    """The records, without those whose words are all `_`, as in a part of some treebanks."""
    check_texts(records)
    kept = []
    for record in records:
        words = _text_of(record).split()
        if len(words) > 1 and set(words) == {"_"}:
            tally.add("item(s) have `_` for every word, and are left out", record.where)
        else:
            kept.append(record)
    return kept


def _text_of(record: Record) -> str:
    text = record.fields.get("text", "")
    return " ".join(map(str, text)) if isinstance(text, list) else str(text).strip()
