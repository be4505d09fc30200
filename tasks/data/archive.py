"""A folder of texts to label, and the fields that go from an item into its records."""

import contextlib
import dataclasses
import logging
import math
import mimetypes
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_flax import files, text
from bert_flax.corpus.formats.tabular import peek
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from tasks.kinds.example import ColumnsError, WarningCounts

log = logging.getLogger(__name__)

# Formats that only the corpus has readers for.
_WHOLE_DOCUMENTS = ("html", "warc", "mediawiki", "wikiextractor")
_ITEMS_SEEN = 50


@dataclasses.dataclass(frozen=True)
class Kept:
    """An item with some of its fields."""

    item: Any
    fields: dict[str, Any]

    @classmethod
    def of(cls, item: Any, fields: Mapping[str, Any], names: Sequence[str]) -> "Kept":
        """A field that the item lacks is None."""
        present = {str(name).strip().lower(): value for name, value in fields.items()}
        return cls(item, {name: _plain(present.get(name.lower())) for name in names})


def keeping(items: Iterable[Any], names: Sequence[str]) -> Iterator[Any]:
    """Items that are records, with these fields."""
    for number, item in enumerate(items, 1):
        if not names or isinstance(item, Kept):
            yield item
        elif isinstance(item, Mapping):
            if number == 1:
                check_has(names, item, "Item 1")
            yield Kept.of(item, item, names)
        else:
            raise UserError(f"Item {number} is only a text, and has no `{names[0]}` to keep.")


def check_has(names: Sequence[str], present: Iterable[str], where: str) -> None:
    known = {str(name).strip().lower() for name in present}
    for name in names:
        if name.lower() not in known:
            hint = suggestion(name, known) if known else "It has only text."
            raise UserError(f"{where} has no field `{name}` to keep. {hint}")


def _plain(value: Any) -> Any:
    """As JSON can hold it. A table may have dates, and NaN for nothing."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {_plain(str(name)): _plain(inner) for name, inner in value.items()}
    return value if isinstance(value, int | None) else text.string(str(value), "")


def folder_items(
    folder: Path,
    read: Callable[[Path, str | int | None], Iterator[Any]],
    is_named: bool,
    keep: Sequence[str],
) -> Iterator[Kept]:
    """The items of all its files, each with its `file`.

    `read` takes a file and perhaps its column of text. Unless their form `is_named`, the files may
    be any that a corpus can have.
    """
    paths = files.matching(folder)
    if not paths:
        raise UserError(f"{folder} has no files.")
    unseen = set(keep)
    tally = WarningCounts()
    for path in paths:
        if (mimetypes.guess_type(path.name)[0] or "").startswith("image/"):
            tally.add("file(s) are images, and are skipped", str(path))
            continue
        place = {"file": files.relative(path, folder)}
        for item in read(path, None) if is_named else _items(path, read):
            kept = item if isinstance(item, Kept) else Kept.of(item, {}, keep)
            unseen = {name for name in unseen if kept.fields[name] is None}
            yield Kept(kept.item, place | kept.fields)
    tally.log()
    for name in sorted(unseen):
        log.warning("Nothing in %s has a field `%s` to keep.", folder, name)


def _items(path: Path, read: Callable[[Path, str | int | None], Iterator[Any]]) -> Iterator[Any]:
    from bert_flax.corpus.formats.read import records
    from bert_flax.corpus.formats.record import HOLE
    from bert_flax.corpus.sources import Source

    source = Source.model_validate({"name": "archive", "path": path})
    if source.format_of(path) in _WHOLE_DOCUMENTS:
        return ("\n".join(raw.document()).replace(HOLE, "") for raw in records(source))
    try:
        return peek(read(path, None), _ITEMS_SEEN)[1]
    except ColumnsError:
        with contextlib.suppress(StopIteration):
            if field := next(records(source)).field:
                return read(path, field)
        raise
