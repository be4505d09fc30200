"""Label Studio's exports: a record for each task, or in JSON-MIN and CSV for each annotation."""

import collections
import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from bert_flax.corpus.formats.cells import Cells, Row
from bert_flax.errors import UserError
from tasks.data.fields import (
    Columns,
    TaskFile,
    by_name,
    check_texts,
    input_fields,
    label_fields,
    labelled_records,
)
from tasks.kinds import Kind
from tasks.kinds.example import ColumnsError, NoLabels, Record, WarningCounts


def is_export(fields: dict[str, Any]) -> bool:
    return is_flat_export(fields) or (isinstance(fields.get("data"), dict) and "text" not in fields)


def is_flat_export(names: Collection[str]) -> bool:
    return {"id", "annotation_id", "annotator"} <= set(names)


def table_annotations(file: TaskFile, header: Cells, rows: list[Row]) -> Iterator[Record]:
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


def unlabelled_tasks(records: Iterable[Record], kind: Kind, columns: Columns) -> Iterator[Record]:
    """Each task once, whether or not it is annotated."""
    firsts = (rows[0] for rows in _tasks(records, kind, columns))
    tasks = [Record(where, input_fields(fields, kind, columns, where)) for where, fields in firsts]
    check_texts(tasks)
    return iter(tasks)


def labelled_tasks(
    records: Iterable[Record], kind: Kind, columns: Columns, tally: WarningCounts
) -> Iterator[Record]:
    """A record for each task that has an annotation, with the labels that `_chosen` picks."""
    tasks = _tasks(records, kind, columns)
    done = [[row for row in rows if _is_done(row.fields)] for rows in tasks]
    if not any(done):
        raise NoLabels(f"{tasks[0][0].where}: no task of this export is annotated.")
    rows = [row for rows in done for row in rows]
    columns = _with_label(rows, kind, columns)
    labelled = labelled_records(rows, kind, columns)
    for task, annotations in zip(tasks, done, strict=True):
        answers = [(row.fields, _with_answers(next(labelled), kind)) for row in annotations]
        if answers:
            yield _chosen(answers, tally)
        else:
            tally.add("task(s) were skipped or never annotated, and are left out", task[0].where)


def _tasks(records: Iterable[Record], kind: Kind, columns: Columns) -> list[list[Record]]:
    """For each task, a flat row for each of its annotations."""
    tasks = collections.defaultdict(list)
    for number, (where, fields) in enumerate(records):
        if isinstance(fields.get("data"), dict):
            tasks[str(number)] = [Record(where, row) for row in _flat(fields, kind, columns, where)]
        else:  # ids start again in each project, and exports may have been joined
            key = [fields.get("id"), input_fields(fields, kind, columns, where)]
            tasks[json.dumps(key, default=str)].append(Record(where, fields))
    return list(tasks.values())


def _flat(task: dict[str, Any], kind: Kind, columns: Columns, where: str) -> list[dict[str, Any]]:
    data = task["data"]
    texts = [value for value in data.values() if isinstance(value, str)]
    if len(texts) == 1:  # under whatever name
        data = {"text": texts[0], **data}
    rows = []
    try:
        for annotation in task.get("annotations") or task.get("completions") or []:
            answers = collections.defaultdict(list)
            for result in annotation["result"]:
                if result["type"] in kind.label_studio_types:
                    answers[result["from_name"]].append(result["value"])
            state = {
                "annotation_id": annotation.get("id", 0),
                "was_cancelled": annotation.get("was_cancelled") or annotation.get("skipped"),
                "ground_truth": annotation.get("ground_truth"),
                "updated_at": annotation.get("updated_at") or annotation.get("created_at"),
                "answered": list(answers),
            }
            # A label that was imported with the text is not the annotator's.
            imported = label_fields(by_name(data), kind, Columns()) if not columns.label else []
            kept = {name: data[name] for name in data if name.strip().lower() not in imported}
            rows.append({**kept, **answers, **state})
    except (KeyError, TypeError, AttributeError):
        raise UserError(
            f"{where}: these annotations are not as Label Studio writes them."
        ) from None
    return rows or [data]


def _is_done(row: dict[str, Any]) -> bool:
    is_cancelled = str(row.get("was_cancelled")).lower() == "true"
    return row.get("annotation_id") not in (None, "") and not is_cancelled


def _with_label(rows: list[Record], kind: Kind, columns: Columns) -> Columns:
    """`columns` with its `label` set to the field that holds the annotations.

    Whoever sets up a Label Studio project names that field, and there may be several.
    """
    if columns.label:
        return columns
    names = sorted({name for row in rows for name in row.fields.get("answered", ())})
    names = names or label_fields({n for row in rows for n in by_name(row.fields)}, kind, columns)
    if len(names) > 1:
        raise ColumnsError(
            f"{rows[0].where}: `{names[0]}` and `{names[1]}` both hold labels. Choose one, as in "
            f"`columns: {{label: {names[0]}}}`."
        )
    return columns.model_copy(update={"label": names[0]}) if names else columns


def _with_answers(record: Record, kind: Kind) -> Record:
    """`{"choices": [NAME]}` becomes a list of names, and no answer an empty list."""
    label = record.fields["label"]
    answers: list[Any] = []
    for answer in label if isinstance(label, list) else [label]:
        if isinstance(answer, dict) and not kind.labels_words:
            answer = next((answer[key] for key in kind.label_studio_types if key in answer), answer)
        answers += answer if isinstance(answer, list) and not kind.labels_words else [answer]
    return Record(
        record.where, record.fields | {"label": [a for a in answers if a not in (None, "")]}
    )


def _chosen(answers: list[tuple[dict[str, Any], Record]], tally: WarningCounts) -> Record:
    """The annotation marked as ground truth, or else the commonest answer, or else the latest."""

    def answer(record: Record) -> tuple[str, ...]:
        parts = (
            [one.get(key) for key in ("start", "end", "labels")] if isinstance(one, dict) else one
            for one in record.fields["label"]
        )
        return tuple(sorted(map(str, parts)))

    votes = collections.Counter(answer(record) for _, record in answers)

    def rank(pair: tuple[dict[str, Any], Record]) -> tuple[bool, int, str]:
        row, record = pair
        return row.get("ground_truth") is True, votes[answer(record)], str(row.get("updated_at"))

    if len(votes) > 1:
        tally.add(
            "task(s) have annotations that differ. The ground truth counts, or else the commonest, "
            "or else the latest",
            answers[0][1].where,
        )
    return max(answers, key=rank)[1]
