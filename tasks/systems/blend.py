"""A weighted sum of other systems' logits, and an encoder's linear part, which is a sum of two."""

import dataclasses
import functools
import hashlib
import io
import itertools
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np

from bert_flax import files
from bert_flax.files import Path
from bert_flax.settings import refusal
from tasks.data.task import Task
from tasks.inference.decoding import ANY_LABELS, NUMBER, Decoder, weighted_sum
from tasks.inference.model import CannotBundle, Model, Prediction, Scorer, Scores
from tasks.kinds import Kind, Problem, kind_named
from tasks.kinds.context import run_lengths
from tasks.kinds.example import Inputs, Labels
from tasks.kinds.kind import safe_log
from tasks.layout import ResultFolder
from tasks.systems.facts import Lineage, Work, in_prose
from tasks.systems.held_out import Answers, HeldOut
from tasks.systems.linear import SvmSystem
from tasks.systems.members import Combination, Names, StoredFit, best_on_dev
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import Config, Fitted, Workspace

if TYPE_CHECKING:
    from tasks.systems.fine_tuned import FittedBert

VERSION = 1
_PROBLEM_TYPES = {Problem.NUMBER: NUMBER, Problem.CLASSES: ANY_LABELS}


class BlendSystem(Combination):
    usual_work = Work(holds_voters=True)
    summary = (
        "is a weighted sum of the scores of all seeds of {members}. The weights are fitted on "
        "dev by maximum likelihood, and its dev score is cross-fitted."
    )
    note_on_trees = "it takes the fit that is best on dev."

    type: Literal["blend"]
    of: Names
    """The names of the systems to [blend](models.md#blends), each with all its seeds. On each
    task, the members are those that do it."""

    def link(self, key: str, config: Config) -> Self:
        linked = super().link(key, config)
        for name in self.made_from():
            if isinstance(config.systems[name], BlendSystem):  # its weights have seen all of dev
                raise refusal(f"{key}.of", f"`{name}` is a blend: list its members instead")
        return linked

    def device_precision(self) -> str:
        return "auto"

    def lineage(self) -> Lineage:
        fits = itertools.chain(*self._fits.values())
        members = {fit.key.system: fit.system.lineage() for fit in fits}
        cards = (f"{name}: {member.card}" for name, member in members.items() if member.card)
        card = " ".join([f"A blend, for which dev chose among {in_prose(self.of)}.", *cards])
        base = next((member.base_model for member in members.values() if member.base_model), None)
        return Lineage(base_model=base, members=self.made_from(), card=card)

    def fit(self, task: Task, seed: int, run: Workspace) -> "Blend":
        from tasks.systems.weighting import Weigher

        fits = self._fits[task.name]
        if task.kind.problem is Problem.TREE:  # parsers' scores have no common columns to add
            best = Part(best_on_dev(fits, task.kind), task.kind, task.labels, run)
            return Blend({best: 1}, 0, {best.fit.key.system: {"share": 1}})

        parts = [Part(fit, task.kind, task.labels, run) for fit in fits]
        held_out = HeldOut.of(task).examples
        if all(part.kept_logits([inputs for inputs, _ in held_out]) is not None for part in parts):
            task = dataclasses.replace(task, dev=held_out)
        by_member: dict[str, list[Part]] = {}
        for part in parts:
            by_member.setdefault(part.fit.key.system, []).append(part)
        means = [
            weighted_sum([part.remembered() for part in seeds], [1 / len(seeds)] * len(seeds))
            for seeds in by_member.values()
        ]
        weigher = Weigher(means, task)
        weights, without = weigher.best()
        score = weigher.score(weights)
        members = {}
        by_part: dict[Part, float] = {}
        for number, (name, seeds) in enumerate(by_member.items()):
            members[name] = {"share": round(weights.shares[number], 3)}
            if number in without:
                members[name]["adds"] = score - weigher.score(without[number])
            if number in weights.used:
                by_part |= dict.fromkeys(seeds, weights.values[number] / len(seeds))
        # With a single member it is that model, which must not get a second dev score.
        answers = weigher.cross_fitted() if len(weights.used) > 1 else weigher.decode(weights)
        return Blend(by_part, weights.offset, members, answers)

    def load(self, folder: Path, run: Workspace) -> "Blend":
        about = files.read_json(folder / "model.json", version=VERSION)
        kind = kind_named(about["kind"])
        parts = (Part(fit, kind, about["labels"], run) for fit in self._fits_of(about["weights"]))
        return Blend(dict(zip(parts, about["weights"].values(), strict=True)), about["offset"])


@dataclasses.dataclass(frozen=True, eq=False)
class Part(Scorer):
    """A fit in a blend. It answers from the logits that it has kept, or else loads its model."""

    fit: StoredFit
    kind: Kind
    labels: Sequence[str]
    run: Workspace

    @functools.cached_property
    def model(self) -> Model:
        return as_model(self.fitted, self.kind, self.labels)

    @functools.cached_property
    def fitted(self) -> Fitted:
        return self.fit.load(self.kind, self.run)

    def remembered(self) -> Model:
        """The same model, which is loaded only for inputs whose logits were not kept."""
        if not self._kept:
            return self.model
        problem_type = _PROBLEM_TYPES.get(self.kind.problem)
        return Model([self], Decoder(self.labels, problem_type, self._kept.get("transitions")))

    def kept_logits(self, inputs: Sequence[Inputs]) -> np.ndarray | None:
        return self._kept.get(_digest(inputs, "has_context" in self._kept))

    def logits(self, inputs: Sequence[Inputs]) -> list[Scores]:
        rows = self.kept_logits(inputs)
        if rows is None:
            return self.model.logits(inputs)
        sizes = [len(item) if self.kind.labels_words else 1 for item in inputs]
        return np.split(rows, np.cumsum(sizes[:-1], dtype=int))

    @functools.cached_property
    def _kept(self) -> dict[str, np.ndarray]:
        try:
            with np.load(io.BytesIO(self.fit.folder.logits.read_bytes())) as stored:
                return dict(stored)
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
            return {}


def keep_logits(
    fitted: Fitted,
    task: Task,
    splits: Sequence[Sequence[Inputs]],
    held_out: Iterable[Answers],
    has_context: bool,
    folder: ResultFolder,
) -> None:
    """Store a fit's logits, so that a blend need not run it on these splits again."""
    model = as_model(fitted, task.kind, task.labels)
    arrays: dict[str, Any] = {"has_context": True} if has_context else {}
    known = [(answers.inputs, answers.logits) for answers in held_out]
    for inputs, logits in (*known, *((inputs, model.logits(inputs)) for inputs in splits)):
        arrays[_digest(inputs, has_context)] = np.concatenate(logits, dtype=np.float32)
    transitions = cast(Decoder, model.decoder).transitions
    if transitions is not None:
        arrays["transitions"] = transitions
    with files.writing(folder.logits) as file:
        np.savez(file, **arrays)


def _digest(inputs: Sequence[Inputs], has_context: bool) -> str:
    runs = run_lengths(inputs) if has_context else []
    return hashlib.sha256(repr((list(inputs), runs)).encode()).hexdigest()


def as_model(fitted: Fitted, kind: Kind, labels: Sequence[str]) -> Model:
    """A fit without an inference model takes part through its probabilities."""
    try:
        return fitted.export()
    except CannotBundle:
        decoder = Decoder(labels, _PROBLEM_TYPES.get(kind.problem))
        return Model([_Probabilities(fitted, kind.problem)], decoder)


@dataclasses.dataclass(frozen=True)
class _Probabilities(Scorer):
    fitted: Fitted
    problem: Problem

    def logits(self, inputs: Sequence[Inputs]) -> list[Scores]:
        return list(map(self._logits, self.fitted.decode(inputs)))

    def _logits(self, prediction: Prediction) -> Scores:
        if self.problem is Problem.NUMBER:
            return np.array([prediction.labels], float)
        logs = safe_log(prediction.probabilities)
        return logs - safe_log(1 - prediction.probabilities) * (self.problem is Problem.CLASSES)

    def write(self, *_: Any) -> dict[str, Any]:
        raise CannotBundle("one of its members has no inference model")


@dataclasses.dataclass(frozen=True)
class Blend(Fitted):
    parts: Mapping[Part, float]  # the fits that it uses, with their weights
    offset: float
    members: dict[str, Any] = dataclasses.field(default_factory=dict)  # for the report
    cross_fitted: list[Prediction] | None = None

    def export(self) -> Model:
        if self._first.kind.problem is Problem.TREE:
            return self._first.fitted.export()
        return self._sum([part.model for part in self.parts])

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        if self._first.kind.problem is Problem.TREE:
            return self._first.fitted.decode(inputs)
        return self._sum([part.remembered() for part in self.parts]).decode(inputs)

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return [prediction.labels for prediction in self.decode(inputs)]

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        details = {"members": self.members, "fits": [part.fit.key.stage for part in self.parts]}
        has_context = any(part.fit.scores()["details"].get("context") for part in self.parts)
        return details | {"context": True} if has_context else details

    def save(self, folder: Path) -> None:
        weights = {part.fit.key.stage: weight for part, weight in self.parts.items()}
        about: dict[str, Any] = {"kind": self._first.kind.name, "labels": list(self._first.labels)}
        about |= {"weights": weights, "offset": self.offset}
        files.write_json(folder / "model.json", about, version=VERSION)

    @property
    def _first(self) -> Part:
        return next(iter(self.parts))

    def _sum(self, models: Sequence[Model]) -> Model:
        return weighted_sum(models, list(self.parts.values()), self.offset)


@dataclasses.dataclass(frozen=True)
class WithLinear(Fitted):
    """A fine-tuned encoder and a linear model, in one folder.

    With little labelled data the two complement each other: the encoder has read the corpus, and
    the linear model has a weight for every spelling in the training set.
    """

    encoder: "FittedBert"
    linear: Fitted
    weights: Sequence[float]
    offset: float
    chosen: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def fit(cls, encoder: "FittedBert", linear: Fitted, task: Task) -> Self:
        from tasks.systems.weighting import Weigher, Weights

        weigher = Weigher([encoder.export(), linear.export()], task)
        weights = weigher.of_all()
        chosen = {
            "linear_weight": round(weights.shares[1], 3),
            "dev_without_linear": weigher.score(Weights.only(0, 2)),
        }
        return cls(encoder, linear, weights.values, weights.offset, chosen)

    @classmethod
    def load(cls, encoder: "FittedBert", folder: Path, run: Workspace) -> Self:
        is_tagger = encoder.head.labels_words
        system = PerceptronSystem(type="perceptron") if is_tagger else SvmSystem(type="svm")
        linear = system.load(folder / "linear", run)
        about = files.read_json(folder / "linear" / "sum.json", version=VERSION)
        weights = np.divide(about["weights"], [1, *linear.export().weights])  # stored by scorer
        return cls(encoder, linear, weights.tolist(), about["offset"])

    def export(self) -> Model:
        models = self.encoder.export(), self.linear.export()
        return weighted_sum(models, self.weights, self.offset)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return self.encoder.describe(inputs) | self.chosen

    def save(self, folder: Path) -> None:
        self.encoder.save(folder)
        self.linear.save(folder / "linear")
        about = {"weights": self.export().weights, "offset": self.offset}
        files.write_json(folder / "linear" / "sum.json", about, version=VERSION)
