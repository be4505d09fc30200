"""Sentences that a file gives a word at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.labels.names import is_missing
from tasks.labels.records import Record

_LANGUAGE_PREFIX = re.compile(r"(?:[a-z]{2,3}(?:-[a-z]+)*|simple):")


def joined(rows: Iterable[Record]) -> Iterator[Record]:
    """Join records of single words into a record for each sentence.

    A sentence ends where the `sentence` id changes or, if there are no ids, at a blank row.
    """
    sentence, is_after_blank, current = None, True, ""
    gaps, first_gap = 0, ""  # the rows that follow a blank row within one id
    inner_words, ends_are_blank = 0, True
    for where, fields in rows:
        if fields:
            given = fields.get("sentence")  # some files give it on the first word only
            mark = current if is_missing(given) else str(given)
            if sentence is None or mark != current or (is_after_blank and not mark):
                if sentence:
                    yield sentence
                sentence = Record(where, {"text": [], "label": []})
                ends_are_blank &= is_after_blank
            else:
                inner_words += 1
                if is_after_blank:
                    gaps, first_gap = gaps + 1, first_gap or where
            for role in ("text", "label"):
                sentence.fields[role].append(fields.get(role))
            current = mark
        is_after_blank = not fields
    # A gap after every row is only double spacing.
    if ends_are_blank and 0 < gaps < inner_words:
        raise UserError(
            f"{first_gap}: blank rows end this file's sentences, yet the sentence id goes on "
            "after this one. Remove the row, or give each sentence an id of its own."
        )
    if sentence:
        yield sentence


def check_sentences(path: Path, sentences: Sequence[Record]) -> None:
    """Refuse sentences that were probably misread from a file with a word in each row."""
    columns = [(fields["text"], fields["label"]) for _, fields in sentences]
    pairs = [pair for words, tags in columns for pair in zip(words, tags, strict=True)]
    if 2 * sum(" " in word and " " in tag for word, tag in pairs) > len(pairs):
        raise UserError(f"{path}: its rows are sentences. Give a word in each, or use JSON Lines.")
    if len(sentences) > 20 and len(pairs) == len(sentences):
        raise UserError(f"{path}: every sentence is one word. Is there a blank line after each?")
    stops = sum(word in (".", "!", "?") for word, _ in pairs)
    if len(sentences) == 1 and (len(pairs) > 1000 or stops > 2):
        raise UserError(
            f"{path} is one long sentence. Put a blank line after each sentence, or name the "
            "column of their ids in the task's `columns.sentence`."
        )


def have_language_prefixes(sentences: Sequence[Any]) -> bool:
    """Whether every word has its language in front, as WikiANN's `eu:Bilbo` does.

    The prefix may change between sentences, since files in several languages may have been joined.
    """

    def is_prefixed(words: Any) -> bool:
        if not (isinstance(words, list | tuple) and words):
            return False
        prefix = _LANGUAGE_PREFIX.match(str(words[0]))
        return prefix is not None and all(str(word).startswith(prefix[0]) for word in words)

    return all(map(is_prefixed, sentences)) and sum(map(len, sentences)) > 1


def without_language_prefix(words: Iterable[str]) -> tuple[str, ...]:
    prefixes = ((word, _LANGUAGE_PREFIX.match(word)) for word in words)
    return tuple(word[prefix.end() :] if prefix else word for word, prefix in prefixes)
