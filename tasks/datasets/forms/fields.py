"""Which fields of a JSON or Parquet record hold the text and the label."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from bert_flax import text
from tasks.datasets.columns import OTHER_TEXT_HEADERS, SENTENCE_HEADERS, Columns, usual_names
from tasks.datasets.forms.conllu import TREE_COLUMNS
from tasks.datasets.forms.span_fields import span_fields
from tasks.kinds import Kind
from tasks.labels.records import NoLabels, Record
from tasks.labels.spans import are_spans

_ADVICE = "Name the fields in the task's `columns`."
_WORD_FIELDS = ("word", "token", "form", "words", "tokens")


def labelled_records(
    records: Iterable[Record], kind: Kind, columns: Columns, *, need_inputs: bool = True
) -> Iterator[Record]:
    """The records with their fields named by role.

    The same field holds the labels throughout a file. In a record that lacks it, `label` is None.
    """
    records = list(records)
    names = dict.fromkeys(name for record in records for name in by_name(record.fields))
    found = label_fields(names, kind, columns)
    if records and not found:
        wanted = columns.label or ("tags" if kind.labels_words else "label")
        where, first = records[0]
        raise NoLabels(
            f"{where}: no field `{wanted}`; the record has {', '.join(first) or 'no fields'}. "
            f"{_ADVICE}",
            (list(record.fields.values()) for record in records[:50]),
        )
    for where, fields in records:
        has_label = found[0] in by_name(fields)
        label = text.field(fields, str(columns.label or found[0]), where) if has_label else None
        has_inputs = need_inputs or by_name(fields).keys() & {"text", "tokens"}
        inputs = input_fields(fields, kind, columns, where, label) if has_inputs else {}
        yield Record(where, {**inputs, "label": label})


def with_other_columns(
    records: list[Record], kind: Kind, columns: Columns, *, need_inputs: bool
) -> list[Record]:
    """As `labelled_records`, for a file that may give each label a column of its own.

    Each record also keeps all its fields, as `other_columns`, and may have no `label`.
    """
    names = dict.fromkeys(name for record in records for name in by_name(record.fields))
    found, result = label_fields(names, kind, columns), []
    for where, fields in records:
        has_inputs = need_inputs or "text" in by_name(fields)
        inputs = input_fields(fields, kind, columns, where) if has_inputs else {}
        label = {"label": by_name(fields).get(found[0])} if found else {}
        result.append(Record(where, {**inputs, **label, "other_columns": fields}))
    return result


def tree_record(record: Record) -> Record:
    """A treebank's record, from the fields that `predict` writes. Only the heads are required."""
    where, present = record.where, by_name(record.fields)
    if not isinstance(present.get("heads"), list):
        raise NoLabels(
            f"{where}: no list `heads`; the record has {', '.join(present) or 'no fields'}. A "
            f"treebank's lists are tokens, {', '.join(TREE_COLUMNS)}."
        )
    label = {name: present[name] for name in TREE_COLUMNS if name in present}
    words = _first_of(("tokens", "words"), present)
    return Record(where, {"text": present[words], "label": label} if words else {"label": label})


def label_fields(names: Collection[str], kind: Kind, columns: Columns) -> list[str]:
    """Those of `names` that may hold the labels, the likeliest first."""
    usual = usual_names(kind, names, columns)["label"]
    if columns.label:
        usual = (str(columns.label).lower(),)
    elif kind.labels_words:  # beside them, `label` is the class of the whole sentence
        usual = tuple(sorted(usual, key=lambda name: not name.endswith(("tags", "entities"))))
    return [name for name in usual if name in names]


def input_fields(
    fields: Mapping[str, Any], kind: Kind, columns: Columns, where: str, label: Any = None
) -> dict[str, Any]:
    """A record's `text`, with any `text_pair`, any spans or, if it is one word, its `sentence`."""
    present = by_name(fields)
    names: dict[str, Any]
    if not kind.labels_words:
        usual = usual_names(kind, present, columns)
        names = {
            "text": columns.text or _first_of(usual["text"], present) or "text",
            "text_pair": columns.text_pair or _first_of(usual["text_pair"], present),
        }
    else:
        names = _word_fields(present, columns, label)
    record = dict(fields)
    found = {
        role: text.field(record, str(name), where, _ADVICE) for role, name in names.items() if name
    }
    if kind.marks_spans:
        found |= span_fields(present, [text.string(one, where) for one in found.values()], where)
    return found


def by_name(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields under their names in lower case, without surrounding spaces."""
    return {name.strip().lower(): value for name, value in fields.items()}


def _word_fields(present: dict[str, Any], columns: Columns, label: Any) -> dict[str, Any]:
    """The field for each role in a task that labels words.

    A list of words is preferred to raw text, unless the labels are spans of that text.
    """
    chosen = str(columns.text).lower() if columns.text else None
    lists = [name for name in ("tokens", "words", "text") if _is_word_list(present.get(name))]
    if lists and not chosen and not are_spans(label):
        return {"text": lists[0]}
    sentence = columns.sentence or _first_of(SENTENCE_HEADERS, present)
    word = chosen or _first_of(_WORD_FIELDS, present)
    is_word = bool(columns.sentence) or word in _WORD_FIELDS or isinstance(label, str)
    if sentence and is_word and isinstance(present.get(word or "text"), str):
        return {"text": word or "text", "sentence": sentence}
    if chosen in present:
        return {"text": columns.text}
    raw = _first_of(("text", *OTHER_TEXT_HEADERS), present)
    return {"text": raw or columns.text or ("text" if are_spans(label) else "tokens")}


def _is_word_list(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(word, dict) for word in value)


def _first_of(names: Iterable[str], present: Collection[str]) -> str | None:
    return next((name for name in names if name in present), None)
