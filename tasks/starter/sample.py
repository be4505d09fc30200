"""The first sentences of a file, and about how many words it has in all."""

import dataclasses
from collections.abc import Iterable

import regex

from bert_flax.corpus.formats.fields import Field
from bert_flax.corpus.formats.record import RawDocument
from bert_flax.corpus.sentences import SentenceSplitter
from bert_flax.errors import UserError
from bert_flax.language import Language

_LETTER = regex.compile(r"[\p{L}\p{N}]")
_BYTES_PER_WORD = 200  # more than any markup has, so that a file without text is not read whole
_LONGEST_WORD = 20  # characters, on average; a longer paragraph than the words wanted is cut


@dataclasses.dataclass
class Sample:
    documents: list[list[str]] = dataclasses.field(default_factory=list)  # as spaced sentences
    errors: list[UserError] = dataclasses.field(default_factory=list)  # of malformed records
    field: Field | None = None
    words: int = 0
    size: float = 0  # bytes of input
    is_whole: bool = True

    def words_in(self, size: int) -> int:
        """An estimate for input of `size` bytes that starts with this."""
        return self.words if self.is_whole else max(self.words, int(self.words * size / self.size))


def take_sample(
    records: Iterable[RawDocument], words: int, language: Language, split: SentenceSplitter
) -> Sample:
    sample, is_spaced = Sample(), language.is_spaced
    for record in records:
        if sample.words > words or sample.size > max(1e7, words * _BYTES_PER_WORD):
            sample.is_whole = False
            break
        sample.field = sample.field or record.field
        try:
            content = "\n".join(record.document())
        except UserError as error:
            sample.errors.append(error)
            content = ""
        start = content[: words * _LONGEST_WORD]
        sentences = [sentence for line in start.split("\n") for sentence in split(line)]
        if sentences:
            spaced = sentences if is_spaced else [_spaced(one, language) for one in sentences]
            sample.documents.append(spaced)
            sample.words += sum(sentence.count(" ") + 1 for sentence in spaced)
        sample.size += _bytes(record) * (len(start) + 1) / (len(content) + 1)
        if len(start) < len(content):
            sample.is_whole = False
            break
    return sample


def _spaced(sentence: str, language: Language) -> str:
    """With a space before each word, so that words are counted as in any other script."""
    parts = (sentence[start:end] for start, end in language.word_spans(sentence))
    return "".join(f" {part}" if _LETTER.search(part) else part for part in parts).strip()


def _bytes(record: RawDocument) -> int:
    is_text = isinstance(record.content, str)
    return 1 + (len(record.content.encode(errors="replace")) if is_text else record.size)
