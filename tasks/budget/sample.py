"""The first sentences of a source's files, and about how many words it has in all."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from bert_flax import text
from bert_flax.corpus.formats.fields import Field
from bert_flax.corpus.formats.read import records
from bert_flax.corpus.formats.record import RawDocument
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language import Language
from tasks.budget.stopwatch import Stopwatch

_SAMPLE_WORDS, SAMPLE_LINES, _SAMPLE_FILES = 200_000, 2000, 100
_LANGUAGE_CHARACTERS = 50_000
_EXPANSION = {
    ".gz": 3,
    ".bz2": 4,
    ".xz": 4,
    ".parquet": 2,
    ".xlsx": 3,
}  # text's bytes per byte of file
_LETTER = regex.compile(r"[\p{L}\p{N}]")
_BYTES_PER_WORD = 200  # a bound on the input that is read, in case a file has little text
_LONGEST_WORD = 20  # a document is cut after this many characters for each word that is wanted


@dataclasses.dataclass
class Sample:
    documents: list[list[str]] = dataclasses.field(default_factory=list)  # as spaced sentences
    sentences: list[str] = dataclasses.field(default_factory=list)  # as they are written
    errors: list[UserError] = dataclasses.field(default_factory=list)  # of malformed records
    field: Field | None = None
    words: int = 0
    size: float = 0  # bytes of input
    seconds: float = 0  # spent reading it
    is_whole: bool = True

    def words_in(self, size: int) -> int:
        """The estimated words in an input of `size` bytes that starts with this sample."""
        return self.words if self.is_whole else max(self.words, int(self.words * size / self.size))


class Text(NamedTuple):
    """A source, or a whole corpus. Its figures are estimates, if the sample is not all of it."""

    words: int
    sentences: list[str]  # the sample
    sampled_words: int
    reading_seconds: float = 0  # to decode all of it and cut it into sentences, on one core

    @staticmethod
    def of(source: Source, samples: Sequence[tuple[Sample, int]]) -> "Text":
        """The whole source, extrapolated from its `samples_of`."""
        words = sum(sample.words_in(size) for sample, size in samples)
        words *= sum(map(_text_bytes, source.files()))
        words //= sum(size for _, size in samples) or 1
        sampled = sum(sample.words for sample, _ in samples)
        seconds = sum(sample.seconds for sample, _ in samples) * words / max(sampled, 1)
        sentences = [sentence for sample, _ in samples for sentence in sample.sentences]
        return Text(words, sentences, sampled, seconds)

    @staticmethod
    def joined(sources: Sequence["Text"]) -> "Text":
        """A corpus of these sources. Its sample draws on each in proportion to its words."""
        words, sentences, sampled = sum(source.words for source in sources), [], 0
        for source in sources:
            wanted = _SAMPLE_WORDS * source.words / max(words, 1)
            stride = max(1, round(source.sampled_words / max(wanted, 1)))
            sentences += source.sentences[::stride]
            sampled += source.sampled_words // stride
        return Text(words, sentences, sampled, sum(source.reading_seconds for source in sources))

    @property
    def growth(self) -> float:
        """The size of the whole text, as a multiple of the sample's."""
        return max(1, self.words / max(self.sampled_words, 1))


def source_language(source: Source, code: str) -> Language:
    """The language as this source writes it."""
    paragraphs, size = [], 0
    by_line = source.model_copy(update={"documents": "line"})
    with contextlib.closing(records(by_line, quiet=True)) as stream:
        for record in itertools.islice(stream, SAMPLE_LINES):
            with contextlib.suppress(UserError):  # the sample reports it
                paragraphs += (document := record.document())
                if (size := size + sum(map(len, document))) > _LANGUAGE_CHARACTERS:
                    break
    return Language.of(code, "\n".join(paragraphs))


def some_files(paths: list[Path]) -> list[Path]:
    """A spread of the files of a large folder, with at least one of each extension."""
    spread = paths[:: -(-len(paths) // _SAMPLE_FILES)]
    by_suffix = {re.sub(r"\d", "", text.suffix(path)): path for path in reversed(paths)}
    return sorted({*spread, *itertools.islice(by_suffix.values(), _SAMPLE_FILES)})


def samples_of(source: Source, language: Language) -> Iterator[tuple[Sample, int]]:
    """Samples of some of the source's files, each with the bytes that it stands for."""
    split, said = SentenceSplitter(language, SentenceConfig()), set[str]()
    if source.format == "tfds":
        groups = [source.files()]
    else:
        groups = [[path] for path in some_files(source.files())]
    total = sum(_text_bytes(path) for group in groups for path in group) or 1
    for paths in groups:
        size = sum(map(_text_bytes, paths))
        words = max(_SAMPLE_WORDS // len(groups), _SAMPLE_WORDS * size // total)
        with contextlib.closing(records(source, paths, said=said)) as stream:
            sample = take_sample(stream, words, language, split)
        # So many errors are not stray records: the field is wrong, or the table is broken.
        is_table = source.format_of(paths[0]) in ("csv", "tsv")
        most = len(sample.documents) / 4 if is_table else 100 * len(sample.documents)
        if sample.field and len(sample.errors) > most:
            raise UserError(f"{sample.errors[0]} Or leave the file out of the path.")
        yield sample, size


def take_sample(
    records: Iterable[RawDocument], words: int, language: Language, split: SentenceSplitter
) -> Sample:
    sample, is_spaced, watch = Sample(), language.is_spaced, Stopwatch()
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
            sample.sentences += sentences
            sample.words += sum(sentence.count(" ") + 1 for sentence in spaced)
        sample.size += _bytes(record) * (len(start) + 1) / (len(content) + 1)
        if len(start) < len(content):
            sample.is_whole = False
            break
    sample.seconds = watch.seconds
    return sample


def _spaced(sentence: str, language: Language) -> str:
    """With a space before each word, so that words are counted as in any other script."""
    parts = (sentence[start:end] for start, end in language.word_spans(sentence))
    return "".join(f" {part}" if _LETTER.search(part) else part for part in parts).strip()


def _bytes(record: RawDocument) -> int:
    is_text = isinstance(record.content, str)
    return 1 + (len(record.content.encode(errors="replace")) if is_text else record.size)


def _text_bytes(path: Path) -> int:
    return path.stat().length * _EXPANSION.get(path.suffix.lower(), 1)
