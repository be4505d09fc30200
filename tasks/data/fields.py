"""Which columns or fields of a task file hold the text and the label."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from bert_flax import text
from bert_flax.corpus.formats.tabular import peek
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import Settings
from tasks.kinds import Kind
from tasks.kinds.example import ColumnsError, NoLabelColumn, Record, WarningCounts
from tasks.kinds.spans import are_spans

# What a header may call these columns, the likeliest first.
_WORD_FIELDS = ("word", "token", "form", "words", "tokens")
WORD_HEADERS = (*_WORD_FIELDS, "text")
SENTENCE_HEADERS = (
    *("sentence", "sentence_id", "sentence id", "sentence_idx", "sentence #"),
    *("sent_id", "sent_idx", "sent"),
)
# Where no column is called `text`: AfriSenti's, doccano's and GLUE's names.
OTHER_TEXT_HEADERS = ("tweet", "data", "sentence")
_PAIR_HEADERS = (
    *(("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2")),
    *(("question", "sentence"), ("text_a", "text_b"), ("text1", "text2")),
    ("sentence_a", "sentence_b"),
)

SAMPLE_SIZE = 5000  # the lines that show the layout of a file without labels

_ADVICE = "Name the fields in the task's `columns`."


def _name_or_number(value: Any) -> str | int:
    if (isinstance(value, str) and value.strip()) or (isinstance(value, int) and value > 0):
        return value
    raise ValueError("expected a column's name, or its number counting from 1")


Column = Annotated[
    str | int, PlainValidator(_name_or_number), WithJsonSchema({"type": ["string", "integer"]})
]


class Columns(Settings):
    """Each is a field of a JSON record, a name in a table's header, or a column's number from 1."""

    text: Column | None = None
    """The text, or the word."""
    text_pair: Column | None = None
    """The second text, to classify pairs."""
    label: Column | None = None
    """The label, or the tag."""
    sentence: Column | None = None
    """With a word in each row and no blank rows: an id that changes with the sentence."""


@dataclasses.dataclass(frozen=True)
class TaskFile:
    """A file, with what is wanted of it. Its readers count what they leave out in `tally`."""

    path: Path
    kind: Kind
    columns: Columns
    tally: WarningCounts = dataclasses.field(default_factory=WarningCounts)
    labelled: bool = True  # whether its labels are read
    need_inputs: bool = True  # if not, JSON records may hold labels alone
    is_predicted: bool = False  # a tool may predict a tag only once, so a rare one shows no header

    @property
    def sample_size(self) -> int | None:
        """A labelled file is looked at whole. One that is to be labelled may be of any size."""
        return None if self.labelled else SAMPLE_SIZE

    @property
    def suffix(self) -> str:
        return text.suffix(self.path)

    @property
    def chosen(self) -> dict[str, str | int]:
        """The column that the task gives for each role that is read."""
        exclude = None if self.labelled else {"label"}
        return self.columns.model_dump(exclude_none=True, exclude=exclude)

    @property
    def needed(self) -> dict[str, str | int]:
        """As `chosen`, with the roles that every such file must have."""
        roles = ("text", "label") if self.labelled else ("text",)
        return {role: role for role in roles} | self.chosen

    @property
    def may_have_label_columns(self) -> bool:
        """Whether each label may have a column of its own, which holds 0 or 1."""
        return self.labelled and not self.kind.fewest_labels and not self.columns.label

    def warn(self, what: str, line: int) -> None:
        self.tally.add(what, f"{self.path}:{line}")


def usual_names(
    kind: Kind, present: Collection[str], columns: Columns
) -> dict[str, tuple[str, ...]]:
    """What a file with the names `present` may call each role, the likeliest first."""
    labels = kind.label_headers
    if kind.labels_words:
        return {"text": WORD_HEADERS, "sentence": SENTENCE_HEADERS, "label": labels}
    if "text" not in present and not columns.text:
        for first, second in _PAIR_HEADERS:
            if first in present and second in present:
                return {"text": (first,), "text_pair": (second,), "label": labels}
        if "label" not in present and sum(name in present for name in labels) > 1:
            labels = ("label",)  # with `tweet`, `tags` and `sentiment`, the user has to say
    # Beside other columns than doccano's, `data` is more likely a date.
    is_doccano = set(present) <= {"id", "data", "comments", *labels}
    others = (name for name in OTHER_TEXT_HEADERS if name != "data" or is_doccano)
    return {"text": ("text", *others), "text_pair": ("text_pair",), "label": labels}


def by_role(file: TaskFile, records: Iterable[Record]) -> Iterator[Record]:
    """Records of JSON or Parquet, with their fields named by role.

    The same field holds the labels throughout a file. In a record that lacks it, `label` is None.
    Every field is also kept as it is, under `all`.
    """
    kind = file.kind
    columns = file.columns
    start, records = peek(records, None if file.labelled else 0)
    names = {name for record in start for name in by_name(record.fields)}
    label_name = next(iter(label_fields(names, kind, columns)), None)
    if start and not label_name and not file.may_have_label_columns:
        wanted = columns.label or ("tags" if kind.labels_words else "label")
        where, first = start[0]
        raise NoLabelColumn(
            f"{where}: no field `{wanted}`; the record has {', '.join(first) or 'no fields'}. "
            f"{_ADVICE}",
            (list(record.fields.values()) for record in start[:50]),
        )
    inputs = {"text"} if file.may_have_label_columns else {"text", "tokens"}
    for where, fields in records:
        present = by_name(fields).keys()
        roles: dict[str, Any] = {"all": fields}
        if label_name in present:
            roles["label"] = text.field(fields, str(columns.label or label_name), where)
        elif label_name:
            roles["label"] = None
        if file.need_inputs or present & inputs:
            roles |= input_fields(fields, kind, columns, where, roles.get("label"))
        yield Record(where, roles)


def label_fields(names: Collection[str], kind: Kind, columns: Columns) -> list[str]:
    """Those of `names` that may hold the labels, the likeliest first."""
    usual = usual_names(kind, names, columns)["label"]
    if columns.label:
        usual = (str(columns.label).lower(),)
    elif kind.labels_words:  # beside them, `label` is the class of the whole sentence
        usual = tuple(sorted(usual, key=lambda name: not name.endswith(("tags", "entities"))))
    return [name for name in usual if name in names]


def input_fields(
    fields: dict[str, Any], kind: Kind, columns: Columns, where: str, label: Any = None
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
    try:
        texts = {role: text.field(fields, str(name), where) for role, name in names.items() if name}
    except UserError as error:
        raise ColumnsError(f"{error} {_ADVICE}") from None
    return texts | kind.further_inputs(present, list(texts.values()), where)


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


# Files that lack their texts: the words are blanked, or a path stands for each text.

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
    uploads = [(where, text) for where, text in texts if _UPLOAD.fullmatch(text)]
    paths = [(where, text) for where, text in texts if _PATH.fullmatch(text)]
    if uploads or 2 * len(paths) > len(texts):
        where, path = (uploads or paths)[0]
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
