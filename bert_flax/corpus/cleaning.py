"""From a record to clean sentences: all that can be decided from one document alone."""

import collections
import contextlib
import dataclasses
import functools
import html
import os
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import regex

from bert_flax.corpus.config import CleanConfig, CorpusConfig
from bert_flax.corpus.formats.read import records
from bert_flax.corpus.formats.record import HOLE, Document, RawDocument
from bert_flax.corpus.identifier import Identifier, identifier_for
from bert_flax.corpus.sentences import SentenceSplitter
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.language import (
    INVISIBLE,
    SAMPLE_SIZE,
    Language,
    is_unspaced,
    single_spaced,
    split_at_spaces,
)

EXAMPLES = 5
_EXAMPLE_LENGTH = 160
_MOST_SAMPLED = 20 * SAMPLE_SIZE  # characters of input, most of which may be markup

_WORD = regex.compile(r"\w+")
_BROKEN = regex.compile(r"(\w+)[-\u00ad]$", regex.REVERSE)
# A zero-width space stays after a Khmer or Thai letter, where it separates words.
_CONTROL = regex.compile(rf"{INVISIBLE}(?<!\p{{Line_Break=SA}}\u200b)", regex.V1)
_MARK = re.compile(r"&|<|\[\[|\]\]|\{\{|\}\}|__|'''")
_ENTITY = re.compile(r"&(?:amp;)?(#\d{1,7};|#[xX][\da-fA-F]{1,6};|\w{2,8};)")
_ATTRIBUTES = r"""(?: +[\w:-]+ ?= ?(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+))* */?>"""
_INLINE = "a|abbr|b|big|cite|code|em|font|i|nowiki|s|small|span|strong|sub|sup|u"
_BLOCK = (
    r"blockquote|br|center|div|h[1-6]|hr|img|li|ol|onlyinclude|p|ref|references|section|table|td|"
    r"templatestyles|th|tr|ul"
)
_INLINE_MARKUP = re.compile(rf"(?i:</?(?:{_INLINE}){_ATTRIBUTES})|__[A-Z]{{5,}}__|'''")
_BLOCK_MARKUP = re.compile(rf"<ref\b[^<>]*>[^<]*</ref>|</?(?:{_BLOCK}){_ATTRIBUTES}", re.I)
_LINK = re.compile(r"\[\[(?:[^\[\]|:]*+\|)?([^\[\]|:]*+)\]\]")
_SHORT_TEMPLATE = re.compile(r"(?<!\{)\{\{ ?[^\s{}|]++(?: [^\s{}|]++){0,2} ?\}\}")
# Doubled brackets alone may be someone's quotation marks. These are a template's or a link's.
_BEYOND_MENDING = re.compile(
    r"(?:\{\{|\[\[)[^{}\[\]|]{0,200}+[|{]|\[\[\w{1,30}:|^\{\{[^{}]*+$|^\||\{\{[#%]"
    r"|[|=][^{}\[\]|=]{0,200}+(?:\}\}|\]\])|</?(?:script|style)\b",
    re.I,
)
_ASCII_SIGNS = bytes(byte for byte in range(128) if not chr(byte).isalpha())
_NOT_LETTERS = regex.compile(r"[^\p{L}\p{M}]+")
# `AMANHÃ”` is valid UTF-8 by chance: a word in capitals, then a closing mark.
_END_OF_CAPITALS = regex.compile(r"(?<=\p{Lu}{2})[\p{P}\xa0®™](?!\p{L})|(?<=\p{Lu})Ã(?= )")
_ADDRESS = re.compile(r"(?:https?://|www\.)[!-~]+")


def excerpt(text: str, place: int) -> str:
    """The text from a little before `place`, so that an example shows what stands there."""
    return f"…{text[place - 40 : place + _EXAMPLE_LENGTH]}" if place > 40 else text


@dataclasses.dataclass
class Effect:
    changed: int = 0  # paragraphs
    dropped: int = 0  # records, documents, paragraphs or sentences, whichever the filter judges
    words: int = 0  # lost
    examples: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Tally:
    """What was read from a source, and what each filter did to it."""

    documents: int = 0
    words: int = 0
    filters: dict[str, Effect] = dataclasses.field(default_factory=dict)
    languages: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    # Words that seem to be in another language, and are kept since that is not sure.
    doubtful: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def drop(self, name: str, text: str, example: str | None = None) -> None:
        effect = self._note(name, example or text)
        effect.dropped += 1
        effect.words += len(split_at_spaces(text))

    def change(self, name: str, before: str, after: str) -> None:
        places = (at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b)
        effect = self._note(name, excerpt(before, next(places, len(after))))
        effect.changed += 1
        effect.words += len(split_at_spaces(before)) - len(split_at_spaces(after))

    def add(self, other: Self) -> None:
        self.documents += other.documents
        self.words += other.words
        self.languages += other.languages
        self.doubtful += other.doubtful
        for name, theirs in other.filters.items():
            ours = self.filters.setdefault(name, Effect())
            ours.changed += theirs.changed
            ours.dropped += theirs.dropped
            ours.words += theirs.words
            ours.examples = list(dict.fromkeys(ours.examples + theirs.examples))[:EXAMPLES]

    def plain(self) -> dict[str, Any]:
        return {
            "read": {"documents": self.documents, "words": self.words},
            "filters": {name: dataclasses.asdict(effect) for name, effect in self.filters.items()},
            "other_languages": dict(self.languages.most_common()),
            "doubtful_languages": dict(self.doubtful.most_common()),
        }

    def _note(self, name: str, example: str) -> Effect:
        effect = self.filters.setdefault(name, Effect())
        if len(effect.examples) < EXAMPLES:
            shown = example if name == "malformed" else example[:_EXAMPLE_LENGTH]
            effect.examples = list(dict.fromkeys([*effect.examples, shown.replace("\n", " ")]))
        return effect


def unwrap(lines: list[str]) -> list[str]:
    """Join wrapped lines. A break stays at a blank line, or where the next word had room.

    A line that starts in lower case always goes on from the one before.
    """
    lines = [line.strip() for line in lines]
    widths = sorted(len(line) for line in lines if line) or [0]
    width = widths[len(widths) * 3 // 4]
    seen = set(_WORD.findall(" ".join(lines).lower()))
    paragraphs: list[list[str]] = []
    for before, line in zip(["", *lines], lines, strict=False):
        if not line:
            continue
        first_word = line[:1] if is_unspaced(line[:2]) else line.partition(" ")[0]
        fitted = len(before) + len(first_word) < 0.85 * width
        if not before or (fitted and not line[0].islower()):
            paragraphs.append([line])
        elif (head := _BROKEN.search(before)) and (tail := _WORD.match(line)):
            # The hyphen may belong to a compound, so drop it only if the word occurs without it.
            if (head[1] + tail[0]).lower() in seen:
                paragraphs[-1][-1] = paragraphs[-1][-1][:-1]
            paragraphs[-1].append(line)
        elif is_unspaced(before[-2:]) and is_unspaced(line[:2]):
            paragraphs[-1].append(line)
        else:
            paragraphs[-1] += [" ", line]
    return ["".join(parts) for parts in paragraphs]


class Dropped(NamedTuple):
    cause: str
    place: int = 0  # where in the paragraph it shows


def mojibake(text: str) -> str:
    """Mends UTF-8 that was read in another encoding and saved again, as `Ã±` for `ñ`."""
    clues = () if text.isascii() else _mojibake_clue().finditer(text)
    if all(_END_OF_CAPITALS.match(text, clue.start()) for clue in clues):
        return text
    import ftfy

    return ftfy.fix_encoding(text)


@functools.cache
def _mojibake_clue() -> re.Pattern[str]:
    """A pattern for what may be one character's UTF-8 bytes. It is far quicker than asking ftfy."""
    from ftfy.chardata import UTF8_CLUES

    of_two, of_three, of_four = (UTF8_CLUES[f"utf8_first_of_{length}"] for length in (2, 3, 4))
    # Not the space: Sango's word `Â` before one is no mojibake. An `Ã` before one is an `à`.
    second = UTF8_CLUES["utf8_continuation"].replace(" ", "")
    others = "√¬–—≈ƒ‚├┬╨╤╬╧┼─Γ"  # first bytes in Mac OS Roman and DOS, which ftfy's clues lack
    after = (
        rf"(?<=[{of_two}].)|(?<=[{of_three}{of_four}].)[{second}]"
        rf"|(?<=Ã)(?= )|(?<=[\x80-\x9f])|(?<=[{others}])[^\0-\x7f]"
    )
    return re.compile(f"[{second}Ã{others}](?:{after})")


def unicode(paragraph: str) -> str:
    return unicodedata.normalize("NFC", paragraph)


def control(paragraph: str) -> str:
    return paragraph if paragraph.isprintable() else _CONTROL.sub("", paragraph)


def markup(paragraph: str) -> str | Dropped:
    if not _MARK.search(paragraph):
        return paragraph
    mended = _ENTITY.sub(_character, paragraph)
    mended = _LINK.sub(r"\1", _INLINE_MARKUP.sub("", _BLOCK_MARKUP.sub(" ", mended)))
    if match := _BEYOND_MENDING.search(mended):
        return Dropped("a template, a link or a script", max(0, paragraph.find(match[0][:8])))
    return _SHORT_TEMPLATE.sub(HOLE, mended)


def _character(entity: re.Match[str]) -> str:
    decoded = html.unescape(f"&{entity[1]}")
    return control(" ".join(decoded.split()) or " ") if len(decoded) <= 2 else entity[0]


def junk(paragraph: str) -> str | Dropped:
    if _lacks_letters(paragraph):
        return Dropped("mostly numbers, signs or addresses")
    if paragraph.count("\ufffd") > max(1, len(paragraph) / 100):
        return Dropped("broken characters", paragraph.index("\ufffd"))
    opening = paragraph.split(" ", 40)[:40]
    if (len(opening) >= 12 and len(set(opening)) < 0.2 * len(opening)) or (
        len(paragraph) >= 20 and len(set(paragraph[:8])) < 4 and len(set(paragraph)) < 4
    ):
        return Dropped("one thing repeated")
    if len(paragraph) > 50 * paragraph.count(" ") + 150 and paragraph.isascii():
        return Dropped("encoded data", paragraph.index(max(paragraph.split(" "), key=len)))
    return paragraph


def _lacks_letters(paragraph: str) -> bool:
    if paragraph.isascii() and "://" not in paragraph and "www." not in paragraph:
        sure = len(paragraph.encode().translate(None, _ASCII_SIGNS))
    else:
        sure = len("".join(filter(str.isalpha, paragraph.split(" "))))
    if 2 * sure > len(paragraph):  # a shortcut for most text
        return False
    rest = _ADDRESS.sub("", paragraph).replace(" ", "")
    letters = len(_NOT_LETTERS.sub("", rest))
    return letters < 0.5 * len(rest) or letters < 0.25 * len(paragraph)


# Each looks at one paragraph, and returns it, mended or as it was, or drops it.
FILTERS: tuple[Callable[[str], str | Dropped], ...] = (unicode, control, markup, junk)


@dataclasses.dataclass(frozen=True)
class Cleaner:
    config: CleanConfig
    source: Source
    split: SentenceSplitter
    identifier: Identifier | None  # if the language filter is on

    @classmethod
    def of(cls, config: CorpusConfig, source: Source, code: str) -> Self:
        """A cleaner for the language as the start of this source writes it."""
        sample = _sample(source, config.clean)
        language = Language.of(code, "\n".join(sample))
        identifier = None
        if config.clean.language:
            identifier = identifier_for(language, sample, source.name)
        if identifier and not language.has_known_script:  # the sample may be another language's
            language = Language.of(code, "\n".join(_native(sample, identifier, Tally())))
        return cls(config.clean, source, SentenceSplitter(language, config.sentences), identifier)

    def __call__(self, record: RawDocument, tally: Tally) -> Document:
        """Paragraphs, each with a line break between its sentences."""
        try:
            lines = record.document()
        except UserError as error:
            if not self.source.skip_malformed:
                advice = f"To pass over such records, set {self.source.setting('skip_malformed')}."
                raise UserError(f"{error} {advice}") from None
            tally.drop("malformed", "", str(error))
            return []
        lines = unwrap(lines) if self.source.unwrap else lines
        if not (filled := [(line, spaced) for line in lines if (spaced := single_spaced(line))]):
            tally.drop("empty", "", os.path.basename(record.where))
            return []
        tally.documents += 1
        tally.words += sum(spaced.count(" ") + 1 for _, spaced in filled)

        filtered = (self._filter(line, spaced, tally) for line, spaced in filled)
        paragraphs = list(filter(None, filtered))
        if self.identifier:
            paragraphs = _native(paragraphs, self.identifier, tally)
        return [kept for paragraph in paragraphs if (kept := self._sentences(paragraph, tally))]

    def _filter(self, line: str, paragraph: str, tally: Tally) -> str:
        # Mend the line as it was read: in mojibake, a no-break space may be a byte of a letter.
        if self.config.mojibake and (mended := mojibake(line)) != line:
            before, paragraph = paragraph, single_spaced(mended)
            tally.change("mojibake", before, paragraph)
        for mend in FILTERS:
            if getattr(self.config, mend.__name__) and (after := mend(paragraph)) != paragraph:
                if isinstance(after, Dropped):
                    example = f"({after.cause}) {excerpt(paragraph, after.place)}"
                    tally.drop(mend.__name__, paragraph, example)
                    return ""
                if not (after := single_spaced(after)):
                    tally.drop(mend.__name__, paragraph)
                    return ""
                tally.change(mend.__name__, paragraph, after)
                paragraph = after
        return paragraph

    def _sentences(self, paragraph: str, tally: Tally) -> str:
        if HOLE in paragraph and not self.config.holes:
            before, paragraph = paragraph, paragraph.replace(HOLE, "")
            tally.change("holes", before, paragraph)
        sentences = self.split(paragraph)
        for sentence in sentences:
            if HOLE in sentence:
                example = excerpt(sentence, sentence.index(HOLE)).replace(HOLE, "{{…}}")
                tally.drop("holes", sentence, example)
        return "\n".join(sentence for sentence in sentences if HOLE not in sentence)


def _native(paragraphs: list[str], identifier: Identifier, tally: Tally) -> list[str]:
    """The paragraphs, without those that are surely in another language."""
    kept = []
    for paragraph, verdict in zip(paragraphs, identifier.foreign(paragraphs), strict=True):
        if verdict:
            words = tally.languages if verdict.is_sure else tally.doubtful
            words[verdict.language] += len(split_at_spaces(paragraph))
        if verdict and verdict.is_sure:
            tally.drop("language", paragraph, f"({verdict.language}) {paragraph}")
        else:
            kept.append(paragraph)
    return kept


def _sample(source: Source, config: CleanConfig) -> list[str]:
    """The source's first paragraphs."""
    sample, size, read = list[str](), 0, 0
    with contextlib.closing(records(source, quiet=True)) as stream:
        for record in stream:
            with contextlib.suppress(UserError):  # the cleaning itself reports it
                lines = record.document()
                for line in unwrap(lines) if source.unwrap else lines:
                    start = line[:SAMPLE_SIZE]
                    sample.append(single_spaced(mojibake(start) if config.mojibake else start))
                    if (size := size + len(start) + 1) >= SAMPLE_SIZE:
                        return sample
            if (read := read + record.size + 100) >= _MOST_SAMPLED:
                break
    return sample
