"""From a record to clean sentences: all that can be decided from one document alone."""

import contextlib
import dataclasses
import os
from typing import Self

from bert_flax.corpus.config import CleanConfig, CorpusConfig
from bert_flax.corpus.filters import FILTERS, Dropped, mojibake
from bert_flax.corpus.formats.read import records
from bert_flax.corpus.formats.record import HOLE, Document, RawDocument
from bert_flax.corpus.identifier import Identifier, identifier_for
from bert_flax.corpus.sentences import SentenceSplitter
from bert_flax.corpus.sources import Source
from bert_flax.corpus.tally import Tally, excerpt
from bert_flax.corpus.unwrap import unwrap
from bert_flax.errors import UserError
from bert_flax.language import Language
from bert_flax.language.characters import single_spaced, split_at_spaces
from bert_flax.language.profile import SAMPLE_SIZE

_MOST_SAMPLED = 20 * SAMPLE_SIZE  # characters of input, most of which may be markup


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
        identifier = (
            identifier_for(language, sample, source.name) if config.clean.language else None
        )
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

        paragraphs = [
            kept for line, spaced in filled if (kept := self._filter(line, spaced, tally))
        ]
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
