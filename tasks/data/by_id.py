"""Predictions that name their test items by an id, as a shared task's submissions do."""

from collections.abc import Callable

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.bare_labels import PREDICTION_HEADERS
from tasks.data.fields import Columns, TaskFile, by_name
from tasks.data.read import read_records, reader_for
from tasks.kinds import Kind
from tasks.kinds.example import Record

_ID = "id"


def with_texts_by_id(
    path: Path, test: Path | None, kind: Kind, columns: Columns
) -> list[Callable[[], list[Record]]]:
    """A reader of the predictions in the order of the `test` file, if only their ids say which."""
    if not test or kind.labels_words or _records(TaskFile(path, kind, columns, labelled=False)):
        return []
    items = _records(TaskFile(test, kind, columns, labelled=False, keeps_fields=True))
    ids = [str(by_name(fields.get("all", {})).get(_ID, "")).strip() for _, fields in items]
    if not all(ids) or len(set(ids)) < len(ids):
        return []
    readings = (Columns(text=_ID, label=label) for label in (*PREDICTION_HEADERS, None))
    answers = next(filter(None, (_records(TaskFile(path, kind, one)) for one in readings)), [])
    by_id = {str(record.fields["text"]).strip(): record for record in answers}
    if by_id.keys().isdisjoint(ids):
        return []
    if len(by_id) < len(answers) or by_id.keys() != set(ids):
        odd = min(by_id.keys() ^ set(ids), default=None)
        problem = f"only one of them has the id `{odd}`" if odd else "it has an id twice"
        raise UserError(f"{path} does not match {test}: {problem}.")
    records = []
    for name, (_, item) in zip(ids, items, strict=True):
        texts = {role: value for role, value in item.items() if role not in ("label", "all")}
        records.append(Record(by_id[name].where, by_id[name].fields | texts))
    return [records.copy]


def _records(file: TaskFile) -> list[Record]:
    try:
        return list(read_records(file, reader_for(file)))
    except UserError:
        return []
