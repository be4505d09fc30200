"""Where in a task file its parts are."""

from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from bert_flax.settings import Settings

# What a header may call these columns, the likeliest first.
WORD_HEADERS = ("word", "token", "form", "words", "tokens", "text")
SENTENCE_HEADERS = (
    *("sentence", "sentence_id", "sentence id", "sentence_idx", "sentence #"),
    *("sent_id", "sent_idx", "sent"),
)
LABEL_HEADERS = (
    *("label", "tag", "labels", "tags", "class", "category"),
    *("ner", "entity", "upos", "pos"),
)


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
