"""From a text with labelled spans of characters to words with tags."""

import bisect
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import regex

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.language import Language
from tasks.kinds.example import (
    ColumnsError,
    Example,
    Labels,
    Record,
    WarningCounts,
    plain,
    visible,
    visible_places,
)
from tasks.kinds.naming import label_of, named

Chunk = tuple[int, int, str]  # the first word, the word after the last, and the type


def is_entity_tag(tag: str) -> bool:
    prefix, _, entity_type = tag.partition("-")
    return tag in ("O", "o") or (prefix.upper() in set("BIESLU") and bool(entity_type))


def chunks(tags: Sequence[str]) -> list[Chunk]:
    found: list[Chunk] = []
    open_type = None
    for index, tag in enumerate(tags):
        if tag == "O":
            open_type = None
            continue
        prefix, _, entity_type = tag.partition("-")
        prefix = prefix.upper()
        if prefix in "IEL" and entity_type == open_type:
            found[-1] = (found[-1][0], index + 1, entity_type)
        elif prefix != "O":
            found.append((index, index + 1, entity_type))
        open_type = entity_type if prefix in "BI" else None
    return found


def to_iob2(tags: Sequence[str]) -> tuple[str, ...]:
    return tags_of(chunks(tags), len(tags))


def tags_of(found: Sequence[Chunk], length: int) -> tuple[str, ...]:
    converted = ["O"] * length
    for start, end, entity_type in found:
        converted[start:end] = [f"B-{entity_type}"] + [f"I-{entity_type}"] * (end - start - 1)
    return tuple(converted)


class CharacterSpan(NamedTuple):
    start: int
    end: int
    label: str
    quoted: str | None  # its text, which some tools write beside the offsets


class SpanWords(tuple[str, ...]):
    """A text's words, cut at its spans. That gives the answer away, so it is only for training."""

    text: str  # without invisible characters
    spans: list[CharacterSpan]  # in order

    def tags_on(self, words: Sequence[str]) -> Labels:
        """The spans as IOB2 tags of other `words` of the same text.

        A span that these words cannot give has its offsets in its type, as in `B-PER⟦0:6⟧`. No
        system predicts that, so it counts as missed. Spans that share a word share a tag.
        """
        places = [0, *itertools.accumulate(map(_size, self.text))]
        edges = [0, *itertools.accumulate(map(_size, words))]
        chunks: list[Chunk] = []
        for span in self.spans:
            start = places[span.start]
            end = places[span.end]
            first = bisect.bisect_right(edges, start) - 1
            last = bisect.bisect_right(edges, end) - 1
            label = span.label
            if edges[first] != start or edges[last] != end:
                label += f"⟦{start - edges[first]}:{end - edges[first]}⟧"
                last = bisect.bisect_left(edges, end)
            if chunks and first < chunks[-1][1]:
                first, _, earlier = chunks.pop()
                label = earlier + label
            chunks.append((first, last, label))
        return tags_of(chunks, len(words))

    def is_text_of(self, words: Sequence[str]) -> bool:
        return _letters(self.text) == _letters("".join(words))


class _Document(NamedTuple):
    where: str
    text: str
    words: list[tuple[int, int]]
    spans: list[CharacterSpan]


class _Counting(NamedTuple):
    """A way to count offsets: what a character beyond U+FFFF, CRLF and LF each count as."""

    emoji: int = 1
    crlf: int = 2
    lf: int = 1


_CODE_POINTS = _Counting()
_UTF_16 = _Counting(emoji=2)
# A browser shows CRLF as one character, and a CSV's CRLF has been read as LF.
_COUNTINGS = [_Counting(e, crlf, lf) for crlf, lf in ((2, 1), (1, 1), (2, 2)) for e in (1, 2)]
_COUNTED = re.compile("\r\n|\n|[\U00010000-\U0010ffff]")
_UNWRITTEN = regex.compile(r"[\s\x1c-\x1f\p{Cc}\p{Cf}]+")


def are_spans(label: Any) -> bool:
    return isinstance(label, list) and any(isinstance(item, list | dict) for item in label)


def tagged(
    records: Sequence[Record], names: Sequence[str], tally: WarningCounts
) -> Iterator[Example]:
    """An example in IOB2 for each text with words. Words are cut where a span starts or ends."""
    for where, fields in records:
        if not isinstance(fields.get("text"), str):
            raise ColumnsError(
                f"{where}: spans count the characters of a text, and this item has no `text`. "
                "Name it in the task's `columns`, or give a tag for each word."
            )
        if not isinstance(fields["label"], list | None):
            raise UserError(f"{where}: the spans must be a list.")
    texts = [text.string(fields["text"], where) for where, fields in records]
    language = Language.of("und", "\n".join(texts))
    documents = [
        _Document(where, content, language.word_spans(content), _spans(fields, names, where))
        for (where, fields), content in zip(records, texts, strict=True)
    ]
    # JavaScript counts an emoji as two. Without quoted text, only the fit to words shows that.
    usual = min((_CODE_POINTS, _UTF_16), key=lambda way: sum(_misfits(d, way) for d in documents))
    _refuse_word_offsets(documents, usual)
    for document in documents:
        spans = [_located(document, span, usual, tally) for span in document.spans]
        seen = _without_invisible(document._replace(spans=spans), language)
        words = _cut(seen, _without_overlaps(seen, tally), tally)
        if words:
            yield Example(words, words.tags_on(words))


def separate_types(label: str) -> list[str]:
    """The type of each span in a chunk that `SpanWords.tags_on` has made."""
    return re.split("(?<=⟧)(?=.)", label) if "⟧" in label else [label]


def without_offsets(label: str) -> str:
    """A tag or a type from `SpanWords.tags_on`, with only its first span's plain type."""
    return label.partition("⟦")[0]


def _letters(content: str) -> str:
    """What is the same however a text is cut, spaced and normalised."""
    return unicodedata.normalize("NFD", _UNWRITTEN.sub("", content))


@functools.lru_cache(1 << 16)
def _size(word: str) -> int:
    return len(_letters(word))


def _spans(fields: dict[str, Any], names: Sequence[str], where: str) -> list[CharacterSpan]:
    """A record's spans, from lists [start, end, label] or doccano's and Label Studio's objects."""
    spans = []
    for given in fields["label"] or []:
        start = end = labels = quoted = None
        if isinstance(given, list) and len(given) == 3:
            start, end, labels = given
        elif isinstance(given, dict):
            start, end = (given.get(key, given.get(f"{key}_offset")) for key in ("start", "end"))
            labels = next((given[key] for key in ("label", "labels", "type") if key in given), None)
            quoted = given.get("text") if isinstance(given.get("text"), str) else None
        if not (isinstance(start, int) and isinstance(end, int) and 0 <= start <= end):
            raise UserError(
                f'{where}: `{str(given)[:60]}` is not a span of characters, such as [0, 3, "PER"].'
            )
        for value in labels if isinstance(labels, list) else [labels]:
            label = label_of(value, where)
            label = named(label, names, where) if label.isdecimal() else label
            if label == "O" or re.match("[BIES]-", label):
                raise UserError(
                    f"{where}: a span has the tag `{label[:40]}`, where a type such as `PER` is "
                    "expected. Give whole entities as spans, or `tokens` with a tag for each."
                )
            spans.append(CharacterSpan(start, end, label, quoted))
    return spans


def _moved(content: str, span: CharacterSpan, counting: _Counting) -> CharacterSpan:
    """The span with its offsets converted from that `counting` to code points."""
    offsets, surplus = _shifts(content, counting)
    start, end = (
        edge - surplus[bisect.bisect_left(offsets, edge)] for edge in (span.start, span.end)
    )
    return span._replace(start=start, end=end)


@functools.lru_cache(maxsize=len(_COUNTINGS))
def _shifts(content: str, counting: _Counting) -> tuple[list[int], list[int]]:
    """Where the text has emoji and line breaks, and how far the offsets are ahead before each."""
    offsets = []
    surplus = [0]
    for match in _COUNTED.finditer(content):
        offsets.append(match.start() + surplus[-1])
        width = {"\r\n": counting.crlf, "\n": counting.lf}.get(match[0], counting.emoji)
        surplus.append(surplus[-1] + width - len(match[0]))
    return offsets, surplus


def _misfits(document: _Document, counting: _Counting) -> int:
    """How many edges of the unquoted spans fall on no word's edge, under this `counting`."""
    starts, ends = ({word[side] for word in document.words} for side in (0, 1))
    spans = (_moved(document.text, span, counting) for span in document.spans if not span.quoted)
    return sum((span.start not in starts) + (span.end not in ends) for span in spans)


def _refuse_word_offsets(documents: list[_Document], counting: _Counting) -> None:
    spans = [(document, span) for document in documents for span in document.spans]
    fit_words = all(span.end <= len(document.words) for document, span in spans)
    if fit_words and sum(_misfits(d, counting) for d in documents) > max(2, 0.75 * len(spans)):
        raise UserError(
            f"{spans[0][0].where}: the spans seem to count words, and not characters. Give "
            "character offsets, or `tokens` with a tag for each."
        )


def _located(
    document: _Document, span: CharacterSpan, usual: _Counting, tally: WarningCounts
) -> CharacterSpan:
    """The span with offsets in code points, found by its quoted text or else by `usual`."""
    where = document.where
    content = document.text
    if span.quoted is None:
        moved = _moved(content, span, usual)
        if moved.end > len(content):
            raise UserError(
                f"{where}: the span {span.start} to {span.end} ends past the text, which has "
                f"{len(content)} characters. Correct the span, or remove it."
            )
        if moved != span:
            tally.add("span(s) are read with an emoji counting as two, which fits the words", where)
        return moved
    candidates = [_moved(content, span, counting) for counting in _COUNTINGS]
    # Label Studio writes a line break in the quoted text as a backslash and an n.
    wanted = (span.quoted, span.quoted.replace("\\n", "\n"))
    for tidy in (str, str.split):
        for moved in candidates:
            if tidy(content[moved.start : moved.end]) in map(tidy, wanted):
                return moved
    raise UserError(
        f"{where}: the span {span.start} to {span.end} should be `{span.quoted[:40]}`, but the "
        f"text has `{content[span.start : span.end][:40]}` there. Correct the span, or remove it."
    )


def _without_invisible(document: _Document, language: Language) -> _Document:
    content = visible(document.text)
    if content == document.text:
        return document
    moved = functools.partial(bisect.bisect_left, visible_places(document.text))
    spans = [span._replace(start=moved(span.start), end=moved(span.end)) for span in document.spans]
    return _Document(document.where, content, language.word_spans(content), spans)


def _without_overlaps(document: _Document, tally: WarningCounts) -> list[CharacterSpan]:
    """The spans without spaces at their edges, and without the shorter of any two that overlap."""
    trimmed = []
    for span in document.spans:
        inside = document.text[span.start : span.end]
        start = span.end - len(inside.lstrip())
        trimmed.append(CharacterSpan(start, start + len(inside.strip()), span.label, None))
    kept = []
    taken = bytearray(len(document.text))
    for span in sorted(dict.fromkeys(trimmed), key=lambda span: span.start - span.end):
        if any(taken[span.start : span.end]):
            tally.add(
                "span(s) overlap one that is at least as long, and are left out", document.where
            )
        else:
            taken[span.start : span.end] = b"\1" * (span.end - span.start)
            kept.append(span)
    return kept


def _cut(document: _Document, spans: list[CharacterSpan], tally: WarningCounts) -> SpanWords:
    """The document's words, split wherever a span starts or ends."""
    edges = sorted({edge for span in spans if span.start < span.end for edge in span[:2]})
    pieces: list[tuple[int, int]] = []
    cut_words: dict[int, str] = {}  # by the edge that cuts them
    for start, end in document.words:
        inner = edges[bisect.bisect_right(edges, start) : bisect.bisect_left(edges, end)]
        pieces += itertools.pairwise([start, *inner, end])
        cut_words |= dict.fromkeys(inner, document.text[start:end])
    words = SpanWords(plain(document.text[start:end]) for start, end in pieces)
    words.text = document.text
    words.spans = []
    for span in sorted(spans):
        if not _letters(document.text[span.start : span.end]):
            tally.add("span(s) hold no word, and are left out", document.where)
            continue
        words.spans.append(span)
        if word := cut_words.get(span.start) or cut_words.get(span.end):
            tally.add(
                "span(s) cut a word, which is split there", f"{document.where} (`{word[:40]}`)"
            )
    return words
