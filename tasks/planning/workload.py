"""What a config's stages work on: its text, its tasks, and the pieces that each is cut into."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import tokenizers

from bert_flax.corpus.duplicates import Probes
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.corpus.stored import Corpus
from bert_flax.interop.hub import model_folder
from bert_flax.interop.names import FAMILIES
from bert_flax.interop.source import read_shape, read_tokenizer, source_of
from bert_flax.model.config import ModelConfig
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, Tokenizer
from tasks.config import Study
from tasks.data.task import SPLITS, Task
from tasks.inference.windows import text_windows, word_windows
from tasks.kinds.context import is_running_text
from tasks.layout import Variant, task_stage
from tasks.pipeline.corpus import texts_of
from tasks.planning.machine import weights
from tasks.planning.survey import Text, samples_of, source_language
from tasks.systems.facts import Start
from tasks.systems.student import student_shape

_SENTENCES = 5000  # sampled from each source of a stored corpus
_CHARACTERS_CUT = 150_000  # of a split, to stand for all of it
_ALWAYS_KEPT = 3000  # pieces that trimming keeps even if the corpus lacks them


class Encoder(NamedTuple):
    """A model's shape and its vocabulary, or a stand-in for one that is yet to be learnt."""

    config: ModelConfig
    tokenizer: Tokenizer
    pieces: int

    @property
    def bytes(self) -> int:
        return 4 * weights(self.config, self.pieces)

    def lowest(self, layers: int | None) -> "Encoder":
        update = {"layers": min(layers or self.config.layers, self.config.layers)}
        return self._replace(config=self.config.model_copy(update=update))


class Windows(NamedTuple):
    """A split, as an encoder reads it."""

    lengths: tuple[int, ...]  # in pieces, of each text or window
    stride: int  # each stands for so many
    distinct: int  # how many different pieces it has


@dataclasses.dataclass(eq=False)
class Workload:
    """The data that a config works on. Counts are cached, since `init` tries many configs."""

    text: Text
    tasks: Mapping[str, Task]
    outside: dict[str, Encoder] = dataclasses.field(default_factory=dict)  # by hub name or folder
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
        learnt = Tokenizer.open(study.folder.vocab) if "vocab" in done else None
        text = _stored_text(study) if "corpus" in done else _raw_text(study, tasks)
        return Workload(text, tasks, learnt=learnt)

    def task(self, name: str) -> Task:
        """A task, or one of its folds or sizes."""
        if name in self.tasks:
            return self.tasks[name]
        variant = Variant.of(name)
        return self.once(variant, lambda: self.tasks[variant.task].variant(name, *variant[1:]))

    def encoder(self, study: Study, start: Start | None = None) -> Encoder:
        """The model that a system starts from. The default is the one that the run trains."""
        if start and start.model:
            return self.outside_model(start.model).lowest(start.keep_layers)
        if start and start.keep_layers:
            return self.encoder(study).lowest(start.keep_layers)
        if start and start.teacher:
            teacher = self.encoder(study, start.teacher)
            config = student_shape(teacher.config, start.layers, start.hidden)
            return Encoder(config, teacher.tokenizer, min(start.vocab_size, self._trimmed(teacher)))
        assert study.bert
        config = study.bert.model
        if study.bert.init:
            source = self.source(study)
            config = source.config.model_copy(update=config.model_dump(exclude_unset=True))
        if self.learnt:
            return Encoder(config, self.learnt, self.learnt.size)
        if study.vocab:
            return Encoder(config, self.stand_in(study.vocab.size), study.vocab.size)
        if study.bert.init and study.bert.init.vocabulary == "trim":
            return Encoder(config, source.tokenizer, self._trimmed(source))
        return source._replace(config=config)

    def source(self, study: Study) -> Encoder:
        """The model that a warm start begins with."""
        assert study.bert and study.bert.init
        return self.outside_model(source_of(study.bert.init))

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

    def is_running_text(self, task: str) -> bool:
        def check() -> bool:
            return is_running_text([example.inputs for example in self.task(task).train])

        return self.once((task, "order"), check)

    def windows(
        self, task: str, split: str, tokenizer: Tokenizer, length: int, truncate: bool
    ) -> Windows:
        def cut() -> Windows:
            kind = self.task(task).kind
            inputs = [kind.texts(example.inputs) for example in getattr(self.task(task), split)]
            stride = 1 + self.task_characters(task, split) // _CHARACTERS_CUT
            if kind.labels_words:
                windows = word_windows(tokenizer, inputs[::stride], length)
            else:
                windows = text_windows(
                    tokenizer, inputs[::stride], length, FAMILIES["bert"], truncate
                )
            distinct = len({piece for window in windows for piece in window.ids})
            lengths = tuple(len(window.ids) for window in windows)
            return Windows(lengths, stride, round(distinct * stride**0.3))

        return self.once((task, split, tokenizer, length, truncate), cut)

    def once(self, key: object, build: Callable[[], Any]) -> Any:
        """The result of `build`, cached under `key`."""
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]

    def outside_model(self, name: str, tokenizer: Tokenizer | None = None) -> Encoder:
        """`tokenizer` is given if it is known, since a large one takes seconds to read."""
        if name not in self.outside:
            with model_folder(name, weights=False) as folder:
                shape = read_shape(name, folder)
                tokenizer = tokenizer or read_tokenizer(name, folder)
            self.outside[name] = Encoder(shape.config, tokenizer, shape.vocab_size)
        return self.outside[name]

    def _trimmed(self, source: Encoder) -> int:
        """The size of the source's vocabulary, once trimmed to the corpus."""
        used = self._counts(source.tokenizer)[1] * self.text.growth**0.3
        return min(source.pieces, int(used) + _ALWAYS_KEPT)

    def _size(self, task: str, split: str) -> tuple[int, int]:
        """The split's characters and words."""

        def count() -> tuple[int, int]:
            texts = [" ".join(example.inputs) for example in getattr(self.task(task), split)]
            return sum(map(len, texts)), sum(text.count(" ") + 1 for text in texts)

        return self.once((task, split), count)

    def _counts(self, tokenizer: Tokenizer) -> tuple[int, int]:
        """The sample's pieces, and how many of them differ."""

        def count() -> tuple[int, int]:
            encoded = tokenizer.encode(self.text.sentences)
            return sum(map(len, encoded)), len(set().union(*encoded))

        return self.once(tokenizer, count)


def corpus_text(
    language: str, sources: Iterable[Text], added: Iterable[Task], guarded: Iterable[Task]
) -> Text:
    """The sources and the training texts of `added`, without what `guarded` tasks are scored on."""
    split = SentenceSplitter(language, SentenceConfig())
    scored = (text for task in guarded for text in texts_of(task.kind, [*task.dev, *task.test]))
    sentences = [sentence for text in dict.fromkeys(scored) for sentence in split(text)]
    probes = Probes(sentences)
    size = sum(map(len, sentences))
    training = (Text.of_sentences(list(texts_of(task.kind, task.train))) for task in added)
    return Text.joined([text.without(probes, size) for text in (*sources, *training)])


def _raw_text(study: Study, tasks: Mapping[str, Task]) -> Text:
    if not study.corpus:
        return Text.joined([])
    texts = []
    for source in study.corpus.sources:
        samples = samples_of(source, source_language(source, study.language))
        texts.append(Text.of(source, list(samples)))
    added = [tasks[name] for name in study.corpus.task_text]
    guarded = [task for name, task in tasks.items() if name in study.corpus.guarded_tasks]
    return corpus_text(study.language, texts, added, guarded)


def _stored_text(study: Study) -> Text:
    corpus = Corpus.open(study.folder.corpus)
    texts = []
    for name, counts in corpus.sources.items():
        sentences = itertools.chain.from_iterable(corpus.documents("train", name))
        sample = Text.of_sentences(list(itertools.islice(sentences, _SENTENCES)))
        texts.append(sample._replace(words=sum(split.words for split in counts.values())))
    return Text.joined(texts)
