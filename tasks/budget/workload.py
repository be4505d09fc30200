"""What a config's stages work on: its text, its tasks, and the pieces that each is cut into."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import tokenizers

from bert_flax.corpus.stored import Corpus
from bert_flax.interop.hub import model_folder
from bert_flax.interop.names import FAMILIES
from bert_flax.interop.shape import read_shape
from bert_flax.interop.source import source_of
from bert_flax.interop.tokenizers import read_tokenizer
from bert_flax.model.config import ModelConfig
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, Tokenizer
from tasks.budget.machine import weights
from tasks.budget.sample import Text, samples_of, source_language
from tasks.datasets.task import SPLITS, Task
from tasks.serving.windows import text_windows, word_windows
from tasks.study.config import Study
from tasks.study.layout import task_stage
from tasks.systems.distillation.shape import student_shape
from tasks.systems.distillation.transfer_set import MOST_WORDS
from tasks.systems.encoder.system import BertSystem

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
