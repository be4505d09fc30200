"""A task's JSON, Parquet and Arrow files, with the wrappers and annotations that tools add."""

import collections
import contextlib
import dataclasses
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from bert_flax import text
from bert_flax.corpus.formats.fields import json_values, opened_arrow, opened_parquet, whole_text
from bert_flax.corpus.formats.tabular import Cells, Row
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import TaskFile, by_name, by_role, check_texts, input_fields, label_fields
from tasks.kinds import Kind
from tasks.kinds.example import ColumnsError, NoLabels, Record
from tasks.kinds.naming import LABEL_HEADERS

MAX_BYTES = 1 << 30  # of a file that has to be parsed whole

_START = 1 << 16  # bytes that are looked at to tell the form
_COMMENT = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)
_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_ANNOTATIONS = (*LABEL_HEADERS, "relations", "comments", "completions", "predictions", "drafts")


def is_json(path: Path) -> bool:
    """Whether the file is JSON, by its suffix or its start, as after `predict > labelled.txt`."""
    return text.suffix(path) in (".jsonl", ".json", ".ndjson") or bool(_OPENING.match(_start(path)))


def read_json(file: TaskFile) -> Iterator[Record]:
    """The file's records. JSON Lines are streamed, and anything else is parsed whole."""
    path = file.path
    first, _, rest = _start(path).lstrip().partition("\n")
    is_one_of_many = first.rstrip().endswith("}") and bool(rest.strip())
    has_long_lines = file.suffix in (".jsonl", ".ndjson") and len(first) > _START // 8
    if first.startswith("{") and (is_one_of_many or has_long_lines):
        for number, line in text.lines(path):
            if line.strip() and not _COMMENT.match(line):
                where = f"{path}:{number}"
                yield Record(where, text.json_object(line, where))
        return
    content = _without_comments(whole_text(path, MAX_BYTES, "utf-8", "Save it as UTF-8."))
    for number, value in json_values(path, content, "Give one object per line, or a list of them."):
        yield from _records(value, file.kind, f"{path}:{number}")


def _start(path: Path) -> str:
    with text.opened(path) as file:
        return _without_comments(file.read(_START).decode("utf-8", "replace"))


def _without_comments(content: str) -> str:
    content = re.sub("\r\n?", "\n", content)
    return _COMMENT.sub("", re.sub("(?m)^\ufeff", "", content))


def _records(value: Any, kind: Kind, where: str) -> Iterator[Record]:
    items = _unwrapped(value, kind, where) if isinstance(value, dict) else value
    if items is None and isinstance(value, dict):
        yield Record(where, value)
        return
    for number, item in enumerate(items if isinstance(items, list) else [None], 1):
        place = f"{where.removesuffix(':1')}, item {number}"
        if isinstance(item, list) and _is_pair(item):
            item = {"text": item[0], **item[1]}
        if not isinstance(item, dict | str):
            raise UserError(f'{place}: expected a JSON object, as in {{"text": ...}}.')
        yield Record(place, {"text": item} if isinstance(item, str) else item)


def _is_pair(item: Any) -> bool:
    """Whether it is a text and its annotations, as spaCy's examples are."""
    return isinstance(item, list) and list(map(type, item)) == [str, dict]


def _unwrapped(value: dict[str, Any], kind: Kind, where: str) -> list[Any] | None:
    """The records in a wrapper, or None if `value` is itself a record."""
    parts = list(value.values())
    if _is_list_of(value.get("rows"), dict) and "row" in value["rows"][0]:  # the hub's viewer
        return [row.get("row") for row in value["rows"]]
    pairs = value.get("annotations")
    if isinstance(pairs, list) and any(map(_is_pair, pairs)):  # a skipped text is null
        return list(filter(None, pairs))
    if _is_list_of(value.get("columns"), str) and _is_list_of(value.get("data"), list):  # pandas
        return [dict(zip(value["columns"], row, strict=False)) for row in value["data"]]
    if _is_list_of(parts, dict):  # pandas's columns by row number, or else records by their ids
        if all(map(str.isdecimal, parts[0])):
            return [{name: column.get(row) for name, column in value.items()} for row in parts[0]]
        return None if "data" in value else parts
    if _is_list_of(parts, list) and len(set(map(len, parts))) == 1:  # a list for each column
        inner = list if kind.labels_words else str
        if any(_is_list_of(part, inner) for part in parts):
            return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    lists = [name for name, part in value.items() if _is_list_of(part, dict)]
    lists = [name for name in lists if name.lower() not in _ANNOTATIONS]
    if not lists or any(name.lower() in ("text", "tokens") for name in value):
        return None
    if len(lists) > 1:
        raise UserError(
            f"{where}: `{lists[0]}` and `{lists[1]}` are both lists of records. Save each split "
            "as a file of its own."
        )
    return value[lists[0]]


def _is_list_of(value: Any, inner: type) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {inner}


def read_parquet(file: TaskFile) -> Iterator[Record]:
    """The rows, with the names that Hugging Face's `datasets` gives their labels."""
    import pyarrow.ipc  # slow to import

    is_stream = file.suffix == ".arrow"  # as `save_to_disk` writes
    opener: Any = opened_arrow if is_stream else opened_parquet
    with opener(file.path) as opened:
        if is_stream:
            batches = pyarrow.ipc.open_stream(opened)
            classes = _class_names(batches.schema)
        else:
            batches = opened.iter_batches(1024, use_threads=False)
            classes = _class_names(opened.schema_arrow)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            named = {key: _named(row[key], classes[key]) for key in classes.keys() & row.keys()}
            yield Record(f"{file.path}, row {number}", row | named)


def _class_names(schema: Any) -> dict[str, list[str]]:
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
        return [_named(number, names) for number in value]
    if isinstance(value, int) and -1 <= value < len(names):
        return [] if value == -1 else names[value]
    return value


# Label Studio's exports: a record for each task, or in JSON-MIN and CSV for each annotation.


def is_export(fields: dict[str, Any]) -> bool:
    return is_flat_export(fields) or (isinstance(fields.get("data"), dict) and "text" not in fields)


def is_flat_export(names: Collection[str]) -> bool:
    return {"id", "annotation_id", "annotator"} <= set(names)


def table_annotations(file: TaskFile, header: Cells, rows: Iterable[Row]) -> Iterator[Record]:
    """A record for each row of Label Studio's CSV, which has spans and multiple choices as JSON."""
    names = [cell.strip().lower() for cell in header]
    for number, cells in rows:
        fields: dict[str, Any] = dict(zip(names, cells, strict=False))
        for name, cell in fields.items():
            fields[name] = cell if file.kind.labels_words else cell.strip(" ")
            if re.match(r'\[?\{"', cell):
                with contextlib.suppress(ValueError, RecursionError):
                    fields[name] = json.loads(cell)
        if cells and cells != header:
            yield Record(f"{file.path}:{number}", fields)


def read_export(file: TaskFile, records: Iterable[Record]) -> Iterator[Record]:
    """A record for each task. If labels are read, those without an annotation are left out."""
    tasks = collections.defaultdict(list)  # a flat row for each of a task's annotations
    for number, (where, fields) in enumerate(records):
        if isinstance(fields.get("data"), dict):
            tasks[str(number)] = [Record(where, row) for row in _flat(file, fields, where)]
        else:  # ids start again in each project, and exports may have been joined
            key = [fields.get("id"), input_fields(fields, file.kind, file.columns, where)]
            tasks[json.dumps(key, default=str)].append(Record(where, fields))
    firsts = [rows[0] for rows in tasks.values()]
    if not file.labelled:
        items = list(by_role(file, firsts))
        check_texts(items)
        yield from items
        return
    done = [[row for row in rows if _is_done(row.fields)] for rows in tasks.values()]
    rows = [row for rows in done for row in rows]
    if not rows:
        raise NoLabels(f"{firsts[0].where}: no task of this export is annotated.")
    labelled = by_role(_with_label(file, rows), rows)
    for first, annotations in zip(firsts, done, strict=True):
        if annotations:
            yield _chosen(file, annotations, [next(labelled) for _ in annotations])
        else:
            file.tally.add("task(s) were skipped or never annotated, and are left out", first.where)


def _flat(file: TaskFile, task: dict[str, Any], where: str) -> list[dict[str, Any]]:
    data = task["data"]
    texts = [value for value in data.values() if isinstance(value, str)]
    if len(texts) == 1:  # under whatever name
        data = {"text": texts[0], **data}
    # A label that was imported with the text is not the annotator's.
    imported = [] if file.columns.label else label_fields(by_name(data), file.kind, file.columns)
    kept = {name: data[name] for name in data if name.strip().lower() not in imported}
    rows = []
    try:
        for annotation in task.get("annotations") or task.get("completions") or []:
            answers = collections.defaultdict(list)
            for result in annotation["result"]:
                if result["type"] in file.kind.label_studio_types:
                    answers[result["from_name"]].append(result["value"])
            state = {
                "annotation_id": annotation.get("id", 0),
                "was_cancelled": annotation.get("was_cancelled") or annotation.get("skipped"),
                "ground_truth": annotation.get("ground_truth"),
                "updated_at": annotation.get("updated_at") or annotation.get("created_at"),
                "answered": list(answers),
            }
            rows.append({**kept, **answers, **state})
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{where}: Label Studio does not write annotations like these.") from None
    return rows or [data]


def _is_done(row: dict[str, Any]) -> bool:
    is_cancelled = str(row.get("was_cancelled")).lower() == "true"
    return row.get("annotation_id") not in (None, "") and not is_cancelled


def _with_label(file: TaskFile, rows: list[Record]) -> TaskFile:
    """Whoever sets up a project names the field of its annotations, and there may be several."""
    if file.columns.label:
        return file
    names = sorted({name for row in rows for name in row.fields.get("answered", ())})
    present = {name for row in rows for name in by_name(row.fields)}
    names = names or label_fields(present, file.kind, file.columns) or ["label"]
    if len(names) > 1:
        raise ColumnsError(
            f"{rows[0].where}: `{names[0]}` and `{names[1]}` both hold labels. Choose one, as in "
            f"`columns: {{label: {names[0]}}}`."
        )
    return dataclasses.replace(file, columns=file.columns.model_copy(update={"label": names[0]}))


def _answers(label: Any, kind: Kind) -> list[Any]:
    """`{"choices": [NAME]}` becomes a list of names, and no answer an empty list."""
    answers: list[Any] = []
    for answer in label if isinstance(label, list) else [label]:
        if isinstance(answer, dict) and not kind.labels_words:
            answer = next((answer[key] for key in kind.label_studio_types if key in answer), answer)
        answers += answer if isinstance(answer, list) and not kind.labels_words else [answer]
    if not kind.labels_words:  # a taxonomy's answer is a path of names
        answers = [" > ".join(part) if _is_list_of(part, str) else part for part in answers]
    return [answer for answer in answers if answer not in (None, "")]


def _chosen(file: TaskFile, rows: list[Record], records: list[Record]) -> Record:
    """Of a task's annotations, the ground truth, or else the commonest, or else the latest."""
    keys = []
    for _, fields in records:
        fields["label"] = _answers(fields["label"], file.kind)
        parts = (
            [part.get(key) for key in ("start", "end", "labels")] if type(part) is dict else part
            for part in fields["label"]
        )
        keys.append(sorted(map(str, parts)))
    if keys.count(keys[0]) < len(keys):
        file.tally.add(
            "task(s) have annotations that differ. The ground truth counts, or else the commonest, "
            "or else the latest",
            rows[0].where,
        )
    ranks = [
        (row.get("ground_truth") is True, keys.count(key), str(row.get("updated_at")))
        for (_, row), key in zip(rows, keys, strict=True)
    ]
    chosen = records.pop(ranks.index(max(ranks)))
    chosen.fields["outvoted"] = [fields["label"] for _, fields in records]
    return chosen
