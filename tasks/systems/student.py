"""A student: an encoder that learns from another system, and the text that is labelled for it."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import PrivateAttr

from bert_flax.corpus.duplicates import Probes, bare_words
from bert_flax.corpus.stored import Corpus, groups
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.config import NEAR_ATTENTION, BertConfig, RecipeName, rate_for_width
from bert_flax.settings import refusal
from tasks.data.task import Task
from tasks.kinds import Kind
from tasks.kinds.example import Inputs
from tasks.layout import Labelling
from tasks.systems.encoder import BertSystem
from tasks.systems.encoder_settings import HEAD_WIDTH, MOST_WORDS
from tasks.systems.facts import Description, Lineage, Start, Work, counted, in_prose, public_name
from tasks.systems.members import StoredFit, best_on_dev, member_named, stored_fits
from tasks.systems.system import Config, System, Workspace

if TYPE_CHECKING:
    from bert_flax.interop.weights import Pretrained
    from tasks.systems.fine_tuning import Mixture

_PRESET = {"batch_size": 32, "dropout": 0.1, "crf": True, "best_epoch": True, "linear": False}
_EPOCHS = (4000, 2, 25)  # as `BertSystem.epoch_rule`
_RATE = 1e-3  # of new layers, at a width of 256


class StudentSystem(BertSystem):
    """A `type: bert` with a `teacher`."""

    # By task, for a student with `layers`: the fits that it may be cut from.
    _sources: Mapping[str, list[StoredFit]] = PrivateAttr({})
    # The teacher or, if that is an ensemble, its members, as far as they are encoders. A student
    # with `layers` is cut from the first.
    _encoders: Mapping[str, BertSystem] = PrivateAttr({})

    def made_from(self) -> tuple[str, ...]:
        return (str(self.teacher),)

    def link(self, key: str, config: Config) -> Self:
        teacher = member_named(f"{key}.teacher", str(self.teacher), config)
        tasks = self._taught_tasks(key, teacher, config)
        members = teacher.lineage().members or self.made_from()
        systems = ((member, config.systems[member]) for member in members)
        encoders = {member: system for member, system in systems if isinstance(system, BertSystem)}
        sources = {}
        if self.layers:
            if not encoders:
                problem = f"`{self.teacher}` has no layers: only `type: bert` has"
                raise refusal(f"{key}.layers", problem)
            name, encoder = next(iter(encoders.items()))
            lacking = set(tasks).difference(config.tasks_of(encoder))  # as a blend's member may
            if lacking and self.tasks:
                problem = f"it is cut from `{name}`, which lacks `{min(lacking)}`"
                raise refusal(f"{key}.tasks", problem)
            tasks = tuple(task for task in tasks if task not in lacking)
            # Each variant has its own teacher, which has seen no more labels than the student.
            variants = (variant for task in tasks for variant in config.variants_of(task))
            sources = {variant.name: stored_fits(config, name, variant) for variant in variants}
        linked = super().link(key, config).model_copy(update={"tasks": tasks})
        linked._encoders = encoders
        linked._sources = sources
        return linked

    def _taught_tasks(self, key: str, teacher: System, config: Config) -> tuple[str, ...]:
        """Its tasks. This refuses a teacher that cannot teach them."""
        if not config.corpus:
            raise refusal(f"{key}.teacher", "add a `corpus` section, for the teacher to label")
        able = config.tasks_of(teacher)
        asked = set(self.tasks or ())
        untaught = asked.difference(able)
        if untaught:
            raise refusal(f"{key}.tasks", f"its teacher does not do `{min(untaught)}`")
        if self._is_taught:
            with_spans = [task for task in able if not config.tasks[task].kind.takes_raw_text]
            if with_spans and (with_spans == able or asked.intersection(with_spans)):
                problem = f"`{with_spans[0]}` needs marked spans, and a corpus has none to label"
                raise refusal(f"{key}.teacher", problem)
            able = [task for task in able if task not in with_spans]
        return tuple(task for task in config.tasks_of(self) if task in able)

    def _labelling(self, task: str) -> str:
        return Labelling(str(self.teacher), task, self.teacher_words).stage

    @property
    def _is_taught(self) -> bool:
        return self.teacher_words != 0

    @property
    def _cut_from(self) -> tuple[str, BertSystem]:
        return next(iter(self._encoders.items()))

    def _preset(self, bert: BertConfig | None, usual: RecipeName = "paper") -> dict[str, Any]:
        if not self.hidden:
            return super()._preset(bert, "adapt" if self.layers else usual) | _PRESET
        new_layers = {"learning_rate": (rate_for_width(_RATE, self.hidden),), "masking": 0.1}
        return super()._preset(bert, "fast") | _PRESET | new_layers

    def defaults(self, kind: Kind) -> dict[str, Any]:
        """The epochs depend on how much the teacher labels."""
        defaults = super().defaults(kind) | {"epochs": None}
        return defaults if self.epochs else defaults | {"epoch_rule": _EPOCHS}

    def _source(self, task: Task, run: Workspace) -> "Pretrained":
        if not self.layers:
            return super()._source(task, run)
        model = best_on_dev(self._sources[task.name], task.kind).model()
        source = run.once("model", str(model), lambda: self._cut(model, task, run))
        return self._shortened("the student", source)

    def _cut(self, model: Path, task: Task, run: Workspace) -> "Pretrained":
        from bert_flax.interop.weights import load_pretrained
        from tasks.systems.distillation import cut_student, student_vocabulary

        assert self.layers
        teacher = load_pretrained(str(model))
        documents = sample(Corpus.open(run.folder / "corpus"), MOST_WORDS)
        pieces = student_vocabulary(teacher, documents, task, self._own.language, self.vocab_size)
        shape = student_shape(teacher.config, self.layers, self.hidden)
        return cut_student(teacher, shape, pieces, has_new_layers=bool(self.hidden))

    def _mixture(self, task: Task, run: Workspace) -> "Mixture | None":
        from tasks.systems.distillation import read_mixture

        if not self._is_taught:
            return None
        folder = run.folder / self._labelling(task.name)
        return run.once("mixture", task, lambda: read_mixture(folder, task))

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        stages = ("corpus",) if self.layers else super().needs()
        if not task:
            return stages
        stages += tuple(fit.key.stage for fit in self._sources.get(task, ()))
        return (*stages, self._labelling(task)) if self._is_taught else stages

    def start(self) -> Start:
        if not self.layers:
            return super().start()
        return Start(None, self._cut_from[1].start(), self.layers, self.hidden, self.vocab_size)

    def work(self, kind: Kind, sections: Mapping[str, Any]) -> Work:
        work = super().work(kind, sections)
        assert work.encoder
        words = MOST_WORDS if self.teacher_words is None else self.teacher_words
        return work._replace(encoder=work.encoder._replace(taught_words=words))

    def describe(self, task: Task) -> Description:
        description = super().describe(task)
        summary = description.summary
        settings = dict(description.settings)
        del settings["epochs"]  # they depend on the teacher's labels, so only the fit knows them
        if self.layers:
            part = "new layers on the embeddings" if self.hidden else "the lowest layers"
            summary = self._summary(f"{part} of {{teacher}}")
            del settings["vocab_size"]
        if self._is_taught:
            words = self.teacher_words
            text = f"up to {counted(words, 'word')} of the corpus" if words else "the corpus"
            summary += f" It also learns from the labels that {{teacher}} gives to {text}"
            summary += " [@hinton-etal-2015-distilling]."
        return description._replace(summary=summary, settings=settings)

    def lineage(self) -> Lineage:
        lineage = super().lineage()
        if self.layers and self.pretrained:
            name, source = self._cut_from
            part = f"The lowest {counted(self.layers, 'layer')}"
            part = "New layers on the embeddings" if self.hidden else part
            relation = "descends" if source.layers else "started"
            card = f"{part} of {name}, which {relation} from {self.first_weights()}."
            lineage = source.lineage()._replace(model=None, card=card)
        if self._is_taught:
            bases = (encoder.lineage().base_model for encoder in self._encoders.values())
            names = list(dict.fromkeys(filter(None, map(public_name, bases))))
            built_on = f" (built on {in_prose(names)})" if names else ""
            taught = f"It was taught by {self.teacher}{built_on}, which labelled a corpus for it."
            lineage = lineage._replace(card=f"{lineage.card} {taught}")
        return lineage._replace(teacher=self.teacher, is_taught=self._is_taught)

    def first_weights(self) -> str:
        if self.layers and self.pretrained:
            return self._cut_from[1].first_weights()
        return super().first_weights()


def student_shape(teacher: ModelConfig, layers: int, hidden: int | None) -> ModelConfig:
    """With `hidden` the student is a ModernBERT, which learns word order from less text than BERT.

    Without it, the student has the teacher's shape with fewer layers.
    """
    if hidden:
        if hidden > teacher.embedding_width:
            raise UserError(
                f"`hidden` is {hidden}, and the teacher's embeddings are only "
                f"{teacher.embedding_width} wide."
            )
        shape = {"layers": layers, "hidden": hidden, "heads": hidden // HEAD_WIDTH}
        return ModelConfig.model_validate({"type": "modernbert", **shape, **NEAR_ATTENTION})
    if layers > teacher.layers:
        raise UserError(f"`layers` is {layers}, and the teacher has only {teacher.layers}.")
    return teacher.model_copy(update={"layers": layers})


# The transfer set: the corpus, cut into items like the task's, for a teacher to label.

_CANDIDATES = 10  # how many times more words are ranked than are kept
_SENTENCES_AT_ONCE = 50_000


def transfer_set(
    corpus: Corpus,
    task: Task,
    words: int,
    held_out: Sequence[str],
    cut: Callable[[str], Inputs] | None,
) -> Iterator[Inputs]:
    """Items with about `words` words in all, starting with those most like the training set.

    None of the `held_out` sentences is among them. `cut` splits a sentence into words, if the task
    labels words.
    """
    documents = list(_without(held_out, sample(corpus, min(_CANDIDATES * words, MOST_WORDS))))
    if cut:
        items: list[Inputs] = [(sentence,) for document in documents for sentence in document]
    else:
        items = _passages(documents, task)
    items = list(dict.fromkeys(items))
    likeness = _likeness(items, [example.inputs for example in task.train])
    for number in np.argsort(-likeness, kind="stable"):
        if words <= 0:
            return
        item = items[number]
        words -= size(item)
        inputs = cut(item[0]) if cut else item
        if inputs:
            yield inputs


def size(item: Inputs) -> int:
    """The number of words in an item, counted as the corpus counts them."""
    return sum(text.count(" ") + 1 for text in item)


def sample(corpus: Corpus, words: int) -> Iterator[list[str]]:
    """Documents from all over the corpus. A long one is sampled in parts."""
    share = words / corpus.total("train").words
    random = np.random.default_rng(0)
    for document in corpus.documents("train"):
        for start in range(0, len(document), 100):
            if random.random() < share:
                yield document[start : start + 100]


def _without(sentences: Sequence[str], documents: Iterable[list[str]]) -> Iterator[list[str]]:
    """The documents without these sentences. `Probes` skips short ones, so those match exactly."""
    probes = Probes(sentences)
    unwanted = {tuple(bare_words(text)) for text in sentences}
    for group in groups(documents, _SENTENCES_AT_ONCE):
        seen = {(match.document, n) for match in probes.find(group) for n in match.sentences}
        for number, document in enumerate(group):
            kept = (text for n, text in enumerate(document) if (number, n) not in seen)
            yield [text for text in kept if tuple(bare_words(text)) not in unwanted]


def _passages(documents: list[list[str]], task: Task) -> list[Inputs]:
    """Join sentences into passages as long as the training texts.

    For a task with pairs, half of the pairs are neighbouring passages and half are not.
    """
    lengths = itertools.cycle(len(text) for example in task.train for text in example.inputs)
    passages: list[str] = []
    for document in documents:
        room = 0
        for sentence in document:
            if len(sentence) > 2 * room:
                passages.append(sentence)
                room = next(lengths) - len(sentence)
            else:
                passages[-1] += f" {sentence}"
                room -= len(sentence)
    if not task.has_pairs:
        return [(passage,) for passage in passages]
    firsts = passages[:-1:2]
    seconds = passages[1::2]
    seconds[::2] = seconds[::2][::-1]
    return list(zip(firsts, seconds, strict=True))


def _likeness(items: Sequence[Inputs], train: Sequence[Inputs]) -> np.ndarray:
    """How much likelier each item's words are in the training set (Moore and Lewis 2010).

    A word counts by its first letters and by its capital, so that new names count too.
    """

    def features(item: Inputs) -> list[str]:
        words = [word for word in " ".join(item).split() if word[0].isalnum()]
        capitals = (" A" if word.istitle() else " a" for word in words[1:])
        return [*(word[:4].lower() for word in words), *capitals]

    wanted, usual = (
        collections.Counter(itertools.chain.from_iterable(map(features, side)))
        for side in (train, items)
    )
    scale = (wanted.total() + 1) / (usual.total() + 1)
    gains = {key: np.log((wanted[key] + 1) / (scale * count + 1)) for key, count in usual.items()}
    # The 20 keeps an item of two or three words from coming first by chance.
    return np.array([sum(map(gains.__getitem__, f)) / (len(f) + 20) for f in map(features, items)])
