"""How much there is to do: the text, the tasks and the encoders, judged from samples."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import regex
import tokenizers

from bert_flax import text
from bert_flax.corpus.formats.fields import Field
from bert_flax.corpus.formats.read import records
from bert_flax.corpus.formats.record import RawDocument
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.corpus.sources import Source
from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.hub import model_folder
from bert_flax.interop.names import FAMILIES
from bert_flax.interop.shape import read_shape
from bert_flax.interop.source import source_of
from bert_flax.interop.tokenizers import read_tokenizer
from bert_flax.language import Language
from bert_flax.model.config import ModelConfig
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, Tokenizer
from tasks.config import Study
from tasks.data.task import SPLITS, Task
from tasks.inference.windows import text_windows, word_windows
from tasks.layout import task_stage
from tasks.planning.machine import Stopwatch, weights
from tasks.systems.encoder import BertSystem
from tasks.systems.student import MOST_WORDS, student_shape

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


# What a config's stages work on: its text, its tasks, and the pieces that each is cut into.

_SENTENCES = 5000  # sampled from each source of a stored corpus
_ALWAYS_KEPT = 3000  # pieces that trimming keeps even if the corpus lacks them


class Encoder(NamedTuple):
    """A model's shape and its vocabulary, or a stand-in for one that is yet to be learnt."""

    config: ModelConfig
    tokenizer: Tokenizer
    pieces: int

    @property
    def bytes(self) -> int:
        return 4 * weights(self.config, self.pieces)


def read_encoder(name: str) -> Encoder:
    with model_folder(name, weights=False) as folder:
        shape = read_shape(name, folder)
        return Encoder(shape.config, read_tokenizer(name, folder), shape.vocab_size)


class Split(NamedTuple):
    lengths: tuple[int, ...]  # in pieces, of each text or window
    distinct: int  # how many different pieces it has


@dataclasses.dataclass(eq=False)
class Workload:
    """The data that a config works on. Counts are cached, since `init` tries many configs."""

    text: Text
    tasks: Mapping[str, Task]
    outside: dict[str, Encoder] = dataclasses.field(
        default_factory=dict
    )  # public or local, by name
    learnt: Tokenizer | None = None  # the run's vocabulary, if that stage is done
    _kept: dict[object, Any] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(study: Study, done: Collection[str]) -> "Workload":
        """From the outputs of the stages that are `done`, and from the inputs of the others."""
        tasks = {
            name: Task.open(study.folder.task(name))
            if task_stage(name) in done
            else Task.read(name, config, study.data_dir)
            for name, config in study.tasks.items()
        }
        for variant in (one for name in study.tasks for one in study.variants_of(name)):
            if variant.name not in tasks:
                tasks[variant.name] = tasks[variant.task].variant(variant.name, *variant[1:])
        learnt = Tokenizer.open(study.folder.vocab) if "vocab" in done else None
        text = _stored_text(study) if "corpus" in done else _raw_text(study, tasks)
        return Workload(text, tasks, learnt=learnt)

    def encoder(self, study: Study, name: str | None = None) -> Encoder:
        """The model of this name, or else the one that the study trains."""
        if name:
            if name not in self.outside:
                self.outside[name] = read_encoder(name)
            return self.outside[name]
        assert study.bert
        config, init = study.bert.model, study.bert.init
        if init:
            source = self.source(study)
            config = source.config.model_copy(update=config.model_dump(exclude_unset=True))
        if self.learnt:
            return Encoder(config, self.learnt, self.learnt.size)
        if study.vocab:
            return Encoder(config, self.stand_in(study.vocab.size), study.vocab.size)
        if init and init.vocabulary == "trim":
            return Encoder(config, source.tokenizer, self._trimmed(source))
        return source._replace(config=config)

    def encoder_of(self, study: Study, system: BertSystem) -> Encoder:
        """The model that a system fine-tunes."""
        if not system.layers:
            return self.encoder(study, system.pinned_model)
        teacher = self.encoder_of(study, study.encoders_in(system.teacher)[0][1])
        config = student_shape(teacher.config, system.layers, system.hidden)
        return Encoder(config, teacher.tokenizer, min(system.vocab_size, self._trimmed(teacher)))

    def taught_words(self, words: int | None) -> float:
        """How many words a teacher labels, if `teacher_words` is `words`."""
        return min(self.text.words, MOST_WORDS if words is None else words)

    def source(self, study: Study) -> Encoder:
        """The model that a warm start begins with."""
        assert study.bert and study.bert.init
        return self.encoder(study, source_of(study.bert.init))

    def stand_in(self, size: int) -> Tokenizer:
        """A BPE vocabulary: it is far quicker to learn than a unigram one, and cuts about alike."""

        def learn() -> Tokenizer:
            backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token=SPECIAL_PIECES[1]))
            backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
            trainer = tokenizers.trainers.BpeTrainer(
                vocab_size=size, special_tokens=list(SPECIAL_PIECES), show_progress=False
            )
            backend.train_from_iterator(self.text.sentences, trainer)
            return Tokenizer(backend.to_str())

        return self.once(("stand-in", size), learn)

    def corpus_pieces(self, tokenizer: Tokenizer) -> float:
        return self._counts(tokenizer)[0] * self.text.growth

    @functools.cached_property
    def characters(self) -> float:
        return sum(len(sentence) + 1 for sentence in self.text.sentences) * self.text.growth

    @property
    def text_bytes(self) -> float:
        sample = sum(len(sentence.encode()) + 1 for sentence in self.text.sentences)
        return sample * self.text.growth

    @functools.cached_property
    def distinct_words(self) -> float:
        """By Heaps' law."""
        words = {word for sentence in self.text.sentences for word in sentence.split()}
        return len(words) * self.text.growth**0.7

    def task_characters(self, task: str, split: str | None = None) -> int:
        return sum(self._size(task, name)[0] for name in ([split] if split else SPLITS))

    def task_words(self, task: str, split: str) -> int:
        return self._size(task, split)[1]

    def split(
        self, task: str, split: str, tokenizer: Tokenizer, length: int, truncate: bool = False
    ) -> Split:
        def cut() -> Split:
            kind = self.tasks[task].kind
            inputs = [kind.texts(example.inputs) for example in getattr(self.tasks[task], split)]
            if kind.labels_words:
                windows = word_windows(tokenizer, inputs, length)
            else:
                windows = text_windows(tokenizer, inputs, length, FAMILIES["bert"], truncate)
            distinct = len({piece for window in windows for piece in window.ids})
            return Split(tuple(len(window.ids) for window in windows), distinct)

        return self.once((task, split, tokenizer, length, truncate), cut)

    def once(self, key: object, build: Callable[[], Any]) -> Any:
        """The result of `build`, cached under `key`."""
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]

    def _trimmed(self, source: Encoder) -> int:
        """The size of the source's vocabulary, once trimmed to the corpus."""
        used = self._counts(source.tokenizer)[1] * self.text.growth**0.3
        return min(source.pieces, int(used) + _ALWAYS_KEPT)

    def _size(self, task: str, split: str) -> tuple[int, int]:
        """The split's characters and words."""

        def count() -> tuple[int, int]:
            texts = [" ".join(example.inputs) for example in getattr(self.tasks[task], split)]
            return sum(map(len, texts)), sum(text.count(" ") + 1 for text in texts)

        return self.once((task, split), count)

    def _counts(self, tokenizer: Tokenizer) -> tuple[int, int]:
        """The sample's pieces, and how many of them differ."""

        def count() -> tuple[int, int]:
            encoded = tokenizer.encode(self.text.sentences)
            return sum(map(len, encoded)), len(set().union(*encoded))

        return self.once(tokenizer, count)


def task_text(task: Task) -> Text:
    """The task's training texts, which `corpus.task_text` adds to the corpus."""
    sentences = [" ".join(example.inputs) for example in task.train]
    words = sum(sentence.count(" ") + 1 for sentence in sentences)
    return Text(words, sentences, words)


def _raw_text(study: Study, tasks: Mapping[str, Task]) -> Text:
    if not (corpus := study.corpus):
        return Text.joined([])
    samples = (list(samples_of(s, source_language(s, study.language))) for s in corpus.sources)
    added = (task_text(tasks[name]) for name in corpus.task_text)
    return Text.joined([*map(Text.of, corpus.sources, samples), *added])


def _stored_text(study: Study) -> Text:
    corpus, sources = Corpus.open(study.folder.corpus), []
    for name, counts in corpus.sources.items():
        stream = itertools.chain.from_iterable(corpus.documents("train", name))
        sentences = list(itertools.islice(stream, _SENTENCES))
        sampled = sum(sentence.count(" ") + 1 for sentence in sentences)
        sources.append(Text(sum(split.words for split in counts.values()), sentences, sampled))
    return Text.joined(sources)
