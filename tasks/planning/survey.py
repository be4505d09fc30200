"""A look at the start of a user's text: about how much there is, and how to read it."""

import collections
import contextlib
import dataclasses
import itertools
import logging
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import regex

from bert_flax import files, hub_files, text
from bert_flax.corpus.duplicates import Probes
from bert_flax.corpus.formats.fields import Field, plain_name
from bert_flax.corpus.formats.read import records
from bert_flax.corpus.formats.record import RawDocument, lines
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language import Language
from bert_flax.settings import resolve
from tasks.planning.machine import Stopwatch

log = logging.getLogger(__name__)

_SAMPLE_WORDS = 200_000
_SAMPLE_LINES = 2000
_SAMPLE_FILES = 100
_SAMPLE_DOWNLOADS = 2
_LANGUAGE_CHARACTERS = 50_000
# The bytes of text in each byte of a file.
_EXPANSION = {".gz": 3, ".bz2": 4, ".xz": 4, ".parquet": 2, ".xlsx": 3}
_LETTER = regex.compile(r"[\p{L}\p{N}]")
_BYTES_PER_WORD = 200  # a bound on the input that is read, in case a file has little text
_LONGEST_WORD = 20  # a document is cut after this many characters for each word that is wanted
_ENDS_A_SENTENCE = regex.compile(r"[\p{STerm}…|:།][\p{Pe}\p{Pf}\"']*$", regex.REVERSE)
_WIDTHS = range(15, 200)  # the line lengths, in characters, that text may be wrapped to
_MOST_SOURCES = 20  # that one folder is split into
_ARTICLE = 30_000  # bytes; a larger file more likely holds many documents

Settings = dict[str, Any]  # an entry of `corpus.sources`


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
        return Text(words, sentences, sampled, seconds).cut(source.words or words)

    def cut(self, words: int) -> "Text":
        """With at most so many words."""
        if words >= self.words:
            return self
        return self._replace(words=words, reading_seconds=self.reading_seconds * words / self.words)

    def without(self, probes: Probes, characters: int) -> "Text":
        """Less the share of the sample that these sentences take, up to their own `characters`."""
        found = {place for match in probes.find([self.sentences]) for place in match.sentences}
        lost = sum(len(self.sentences[place]) for place in found)
        words_in_character = self.sampled_words / max(1, sum(map(len, self.sentences)))
        words = words_in_character * min(self.growth * lost, characters)
        return self.cut(max(0, self.words - round(words)))

    @staticmethod
    def of_sentences(sentences: list[str]) -> "Text":
        words = sum(sentence.count(" ") + 1 for sentence in sentences)
        return Text(words, sentences, words)

    @staticmethod
    def joined(sources: Sequence["Text"]) -> "Text":
        """A corpus of these sources. Its sample draws on each in proportion to its words."""
        words = sum(source.words for source in sources)
        sentences = []
        sampled = 0
        for source in sources:
            wanted = _SAMPLE_WORDS * source.words / max(words, 1)
            stride = max(1, round(source.sampled_words / max(wanted, 1)))
            sentences += source.sentences[::stride]
            sampled += source.sampled_words // stride
        return Text(words, sentences, sampled, sum(source.reading_seconds for source in sources))

    @property
    def growth(self) -> float:
        """The size of the whole text, as a multiple of the sample's."""
        return self.words / max(self.sampled_words, 1)


def source_language(source: Source, code: str) -> Language:
    """The language as this source writes it."""
    paragraphs = []
    size = 0
    by_line = source.model_copy(update={"documents": "line"})
    with contextlib.closing(records(by_line, quiet=True)) as stream:
        for record in itertools.islice(stream, _SAMPLE_LINES):
            with contextlib.suppress(UserError):  # the sample reports it
                document = record.document()
                paragraphs += document
                size += sum(map(len, document))
                if size > _LANGUAGE_CHARACTERS:
                    break
    return Language.of(code, "\n".join(paragraphs))


def _some_files(paths: list[Path]) -> list[Path]:
    """A spread of the files of a large folder, with at least one of each extension."""
    if hub_files.is_on_hub(paths[0]):
        return paths[:: -(-len(paths) // _SAMPLE_DOWNLOADS)]
    spread = paths[:: -(-len(paths) // _SAMPLE_FILES)]
    by_suffix = {re.sub(r"\d", "", text.suffix(path)): path for path in reversed(paths)}
    return sorted({*spread, *itertools.islice(by_suffix.values(), _SAMPLE_FILES)})


def samples_of(source: Source, language: Language) -> Iterator[tuple[Sample, int]]:
    """Samples of some of the source's files, each with the bytes that it stands for."""
    split = SentenceSplitter(language, SentenceConfig())
    said = set[str]()
    if source.format == "tfds":
        groups = [source.files()]
    else:
        groups = [[path] for path in _some_files(source.files())]
    total = sum(_text_bytes(path) for group in groups for path in group) or 1
    for paths in groups:
        size = sum(map(_text_bytes, paths))
        words = max(_SAMPLE_WORDS // len(groups), _SAMPLE_WORDS * size // total)
        with contextlib.closing(records(source, paths, said=said)) as stream:
            sample = _take_sample(stream, words, language, split)
        # So many errors are not stray records: the field is wrong, or the table is broken.
        is_table = source.format_of(paths[0]) in ("csv", "tsv")
        most = len(sample.documents) / 4 if is_table else 100 * len(sample.documents)
        if sample.field and len(sample.errors) > most:
            raise UserError(f"{sample.errors[0]} Or leave the file out of the path.")
        yield sample, size


def _take_sample(
    records: Iterable[RawDocument], words: int, language: Language, split: SentenceSplitter
) -> Sample:
    sample = Sample()
    watch = Stopwatch()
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
            spaced = [_spaced(sentence, language) for sentence in sentences]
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
    if language.is_spaced:
        return sentence
    parts = (sentence[start:end] for start, end in language.word_spans(sentence))
    return "".join(f" {part}" if _LETTER.search(part) else part for part in parts).strip()


def _bytes(record: RawDocument) -> int:
    is_text = isinstance(record.content, str)
    return 1 + (len(record.content.encode(errors="replace")) if is_text else record.size)


def _text_bytes(path: Path) -> int:
    return files.size(path) * _EXPANSION.get(path.suffix.lower(), 1)


class Surveyed(NamedTuple):
    settings: Settings
    text: Text
    sample: list[list[str]]  # documents, as sentences with a space between words


class _FlaggedSource(Source):
    """A source whose messages name the flags of `init`, since there is no config yet."""

    def setting(self, key: str) -> str:
        return f"`--{key.replace(': ', ' ')}`"


def survey(
    paths: Sequence[Path],
    code: str,
    flags: Mapping[str, Any],
    taken: Sequence[str] = (),
    names: Sequence[str] = (),
) -> list[Surveyed]:
    """`flags` are settings that the user gave, for every source. No source gets a `taken` name."""
    uses = collections.Counter(taken)
    here = resolve(".")
    sources = []
    for path, title in zip(paths, names or map(_name, paths), strict=True):
        if path in (here, *here.parents):
            raise UserError(
                f"{path} contains the current folder, so the config and the run would be read as "
                "text too. Run `init` from outside it."
            )
        given = {"name": title, "path": str(path), **_tfds_settings(path, code), **flags}
        language = source_language(_FlaggedSource(**given), code)
        for settings in _with_layouts(given, language):
            name = settings["name"]
            uses[name] += 1
            if uses[name] > 1:
                settings["name"] = f"{name}_{uses[name]}"
            sources.append(_surveyed(settings, language))
    return sources


def _name(path: Path) -> str:
    if hub_files.is_on_hub(path):
        path = Path(hub_files.Address.of(path).repository)
    stem = path.parent.name if re.search(r"[*?]", path.name) else path.name.partition(".")[0]
    return "-".join(re.findall(r"[^\W_]+", stem.lower()))[:40] or "text"


def _tfds_settings(path: Path, code: str) -> Settings:
    if hub_files.is_on_hub(path):
        return {}
    names = [file.name for file in files.matching(path)]
    if not names:
        raise UserError(f"There is no file at {path}.")
    if "dataset_info.json" not in names:
        return {}
    is_by_language = any(f"-{code}." in name for name in names)
    return {"format": "tfds"} | ({"split": code} if is_by_language else {})


def _with_layouts(given: Settings, language: Language) -> list[Settings]:
    """One source or, if a few files cannot share a layout, one for each file.

    `given` is merged in twice, so that its keys come first and its values win over a layout's.
    """
    source = _FlaggedSource(**given)
    if source.format == "tfds":
        return [given]
    everything = source.files()
    paths = _some_files(everything)
    plain = [path for path in paths if source.format_of(path) in ("text", "numbered")]
    if not plain:
        return [given]
    split = SentenceSplitter(language, SentenceConfig())
    count = len(plain) * len(everything) // len(paths)
    are_articles = count >= 4 and statistics.median(files.size(p) for p in plain) < _ARTICLE
    small_files = count if are_articles else 0
    layouts = {
        path: layout(_first_lines(source, path, len(plain)), small_files, split) for path in plain
    }
    usual = max(layouts.values(), key=list(layouts.values()).count)
    # `unwrap` would join the lines of the other formats too.
    fits_all = len(plain) == len(paths) or "unwrap" not in usual
    is_shared = fits_all and (are_articles or all(own == usual for own in layouts.values()))
    if not is_shared and len(paths) == len(everything) <= _MOST_SOURCES:
        by_file = {path: given | {"name": _name(path), "path": str(path)} for path in paths}
        return [entry | layouts.get(path, {}) | entry for path, entry in by_file.items()]
    if not is_shared:
        log.warning(
            "The files of %s have different layouts, and all are read with the most common one. "
            "To give each layout its own settings, name the files as separate folders or globs.",
            source.path,
        )
    return [given | (usual if fits_all else {"documents": usual["documents"]}) | given]


def layout(lines: list[str], small_files: int, split: SentenceSplitter) -> dict[str, Any]:
    """The `documents` and `unwrap` settings for a file that starts with `lines`.

    `small_files` is how many files its source has if they are the size of articles, or else 0.
    """
    filled = [line for line in lines if line] or [""]
    gaps = sum(bool(line) and not after for line, after in itertools.pairwise(lines[:-1]))
    if _is_wrapped(filled):
        return {"unwrap": True, "documents": "file" if small_files >= 20 else "blank-line"}
    sentences = statistics.mean(len(split(line[:5000])) for line in filled)
    if small_files >= 20 or (
        small_files >= 4 and sentences < 2 and not 3 <= gaps < len(filled) / 2
    ):
        return {"documents": "file"}
    return {"documents": "blank-line" if gaps >= 3 else "line"}


def _is_wrapped(lines: list[str]) -> bool:
    """Whether many lines end inside a sentence.

    Such a line is followed by a lower-case letter or, in a script without case, is nearly full.
    """
    width = max(map(len, lines))
    if width not in _WIDTHS:
        return False
    broken = [pair for pair in itertools.pairwise(lines) if not _ENDS_A_SENTENCE.search(pair[0])]
    content = "".join(lines)
    if sum(map(str.isupper, content)) > 0.005 * len(content):
        return sum(after[0].islower() for _, after in broken) > len(lines) / 3
    return len(lines) >= 5 and sum(len(line) > 0.8 * width for line, _ in broken) > len(lines) / 3


def _first_lines(source: Source, path: Path, file_count: int) -> list[str]:
    start = itertools.islice(lines(source, path), max(200, _SAMPLE_LINES // file_count))
    return [line.strip() for _, line in start]


def _surveyed(settings: Settings, language: Language) -> Surveyed:
    source = _FlaggedSource(**settings)
    samples = list(samples_of(source, language))
    errors = [error for sample, _ in samples for error in sample.errors]
    whole = Text.of(source, samples)
    if not whole.words:
        raise errors[0] if errors else UserError(f"No text can be read from {source.path}.")
    if errors:
        message = "%s The config skips such records. The sample has %d of them."
        log.warning(message, errors[0], len(errors))
        settings = settings | {"skip_malformed": True}
    # The field is named only if all files have it, since it would be an error in one that does not.
    fields = {sample.field for sample, _ in samples} - {None}
    is_all = len(samples) == len(source.files())
    field = fields.pop() if is_all and len(fields) == 1 else "text"
    if plain_name(str(field)) != "text":
        settings = settings | {"field": settings.get("field", field)}
    documents = [document for sample, _ in samples for document in sample.documents]
    return Surveyed(settings, whole, documents)


def has_pairs(sources: Sequence[Surveyed]) -> bool:
    """Whether enough documents have several sentences to learn which follows which."""

    def connected_words(source: Surveyed) -> float:
        lengths = [len(document) for document in source.sample]
        return source.text.words * sum(length for length in lengths if length > 1) / sum(lengths)

    words = sum(source.text.words for source in sources)
    is_all = words <= sum(source.text.sampled_words for source in sources)
    if is_all and sum(len(document) > 1 for source in sources for document in source.sample) < 4:
        return False
    return sum(map(connected_words, sources)) >= 0.2 * words
