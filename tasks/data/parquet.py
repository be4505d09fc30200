"""Parquet and Arrow files, with the names that Hugging Face's `datasets` gives its labels."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.kinds.example import Record


def read_parquet(path: Path) -> Iterator[Record]:
    with text.opened(path) as file:
        try:
            if text.suffix(path) == ".arrow":  # as `save_to_disk` writes
                batches = pyarrow.ipc.open_stream(file)
                schema = batches.schema
            else:
                table = pyarrow.parquet.ParquetFile(file)
                schema, batches = table.schema_arrow, table.iter_batches(1024, use_threads=False)
            classes = _class_names(schema)
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                named = {key: _named(row[key], classes[key]) for key in classes.keys() & row.keys()}
                yield Record(f"{path}, row {number}", row | named)
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise UserError(
                f"{path} is cut short, or is not Parquet ({error}). Fetch it again; from a git "
                "repository, with `git lfs pull`."
            ) from None


def _class_names(schema: pyarrow.Schema) -> dict[str, list[str]]:
    """The names of the classes of each column that holds a ClassLabel, or lists of them."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
    return {column: names for column, feature in features if (names := _names_in(feature))}


def _names_in(feature: Any) -> list[str]:
    if isinstance(feature, list) and feature:
        return _names_in(feature[0])
    if not isinstance(feature, dict):
        return []
    if feature.get("_type") == "ClassLabel":
        return feature.get("names") or []
    return _names_in(feature.get("feature"))


def _named(value: Any, names: list[str]) -> Any:
    """The class names for a number or a list of them. -1, which marks no label, becomes `[]`."""
    if isinstance(value, list):
        return [_named(one, names) for one in value]
    if isinstance(value, int) and -1 <= value < len(names):
        return [] if value == -1 else names[value]
    return value
