"""Which columns of a task file hold the text and the label."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from bert_flax.settings import Settings
from tasks.kinds import Kind

# What a header may call these columns, the likeliest first.
WORD_HEADERS = ("word", "token", "form", "words", "tokens", "text")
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

Names = dict[str, tuple[str, ...]]  # what a file may call each role, the likeliest first


def _name_or_number(value: Any) -> str | int:
    if (isinstance(value, str) and value.strip()) or (isinstance(value, int) and value > 0):
        return str(value) if isinstance(value, str) else value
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


def may_have_label_columns(kind: Kind, columns: Columns) -> bool:
    """Whether the file may give each label a column of its own, which holds 0 or 1."""
    return kind.several_labels and not columns.label


def usual_names(kind: Kind, present: Collection[str], columns: Columns) -> Names:
    """The column names to look for in each role. `present` are the file's, in lower case."""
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
