"""A weighted sum of other systems' logits, and an encoder's linear part, which is a sum of two."""

import dataclasses
import functools
import hashlib
import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, cast

import numpy as np
from pydantic import BeforeValidator, Field, PrivateAttr

from bert_flax import files
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.settings import listed, refusal
from tasks.data.task import Task
from tasks.inference.decoding import ANY_LABELS, NUMBER, Decoder, weighted_sum
from tasks.inference.model import CannotBundle, Model, Prediction, Scorer, Scores
from tasks.kinds import Kind, Problem, kind_named
from tasks.kinds.context import run_lengths
from tasks.kinds.example import Inputs, Labels
from tasks.kinds.kind import safe_log
from tasks.layout import FitKey, ResultFolder
from tasks.systems.facts import Description, Lineage, Work, in_prose
from tasks.systems.held_out import Answers, HeldOut
from tasks.systems.linear import SvmSystem
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import Config, Fitted, System, Workspace

if TYPE_CHECKING:
    from tasks.systems.fine_tuned import FittedBert

VERSION = 1
_PROBLEM_TYPES = {Problem.NUMBER: NUMBER, Problem.CLASSES: ANY_LABELS}


class Seed(NamedTuple):
    """One fit of a member."""

    member: str
    system: System
    folder: ResultFolder


class BlendSystem(System):
    type: Literal["blend"]
    of: Annotated[tuple[str, ...], BeforeValidator(listed), Field(min_length=1)]
    """The names of the systems to [blend](comparison.md#blends), each with all its seeds. On each
    task, the members are those that do it."""

    _seeds: Mapping[str, Mapping[str, Seed]] = PrivateAttr({})  # by task, then by stage

    def made_from(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.of))

    def link(self, key: str, config: Config) -> Self:
        if self.seeds:
            raise refusal(f"{key}.seeds", "a blend is one run, over the seeds of its members")
        for name in self.of:
            if name not in config.systems:
                hint = suggestion(
                    name, (other for other in config.systems if key != f"systems.{other}")
                )
                raise refusal(f"{key}.of", f"there is no system `{name}`. {hint}")
            if not config.systems[name].has_model:
                raise refusal(f"{key}.of", f"`{name}` has no model, and so no probabilities")
        members = {name: config.systems[name] for name in self.of}
        seeds: dict[str, dict[str, Seed]] = {}
        for name, member in members.items():
            for task in config.tasks_of(member):
                for variant in config.variants_of(task):
                    fits = (variant.fit(name, seed) for seed in config.seeds_of(member))
                    by_stage = {
                        fit.stage: Seed(name, member, config.folder.fit(fit)) for fit in fits
                    }
                    seeds.setdefault(variant.name, {}).update(by_stage)
        tasks = self.tasks or tuple(task for task in config.tasks if task in seeds)
        for task in set(tasks) - seeds.keys():
            raise refusal(f"{key}.of", f"none of these does `{task}`")
        linked = self.model_copy(update={"tasks": tasks, "seeds": 1})
        linked._seeds = seeds
        return linked

    def voters(self, task: str) -> list[str]:
        return list(self._seeds[task])

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return tuple(self._seeds[task]) if task else ()

    def reads_logits_of(self, fit: FitKey) -> bool:
        return fit.stage in self._seeds.get(fit.variant.name, ())

    def work(self, kind: Kind, sections: Mapping[str, Any]) -> Work:
        return Work(rate=1e-5, holds_voters=True)

    def device_precision(self) -> str:
        return "auto"

    def describe(self, task: Task) -> Description:
        summary = (
            "is a weighted sum of the scores of all seeds of {members}. The weights are fitted on "
            "dev by maximum likelihood, and its dev score is cross-fitted."
        )
        notes = (
            ("it takes the fit that is best on dev.",) if task.kind.problem is Problem.TREE else ()
        )
        return Description(summary, notes, covered=("of",))

    def lineage(self) -> Lineage:
        members = {
            s.member: s.system.lineage() for own in self._seeds.values() for s in own.values()
        }
        cards = (f"{name}: {member.card}" for name, member in members.items() if member.card)
        card = " ".join([f"A blend, for which dev chose among {in_prose(self.of)}.", *cards])
        base = next((member.base_model for member in members.values() if member.base_model), None)
        return Lineage(base_model=base, members=self.made_from(), card=card)

    def fit(self, task: Task, seed: int, run: Workspace) -> "Blend":
        from tasks.systems.weighting import Weigher

        seeds = self._seeds[task.name]
        parts = {stage: Part(seed, task.kind, task.labels, run) for stage, seed in seeds.items()}
        if task.kind.problem is Problem.TREE:  # parsers' scores have no common columns to add
            metric = task.kind.headlines[0]
            scores = {
                stage: files.read_json(seed.folder.scores, version=1)["dev"][metric]
                for stage, seed in seeds.items()
            }
            best = max(scores, key=scores.__getitem__)
            return Blend(parts, {best: 1}, 0, {"members": {seeds[best].member: {"share": 1}}})

        held_out = HeldOut.of(task).examples
        if all(part.has_logits([inputs for inputs, _ in held_out]) for part in parts.values()):
            task = dataclasses.replace(task, dev=held_out)
        stages: dict[str, list[str]] = {}
        for stage, fit in seeds.items():
            stages.setdefault(fit.member, []).append(stage)
        means = [
            weighted_sum([parts[stage].remembered() for stage in own], [1 / len(own)] * len(own))
            for own in stages.values()
        ]
        weigher = Weigher(means, task)
        weights = weigher.best()
        score = weigher.score(weights)
        members = {name: {"share": round(weights.shares[n], 3)} for n, name in enumerate(stages)}
        for number, others in weigher.without_each(weights).items():
            members[list(stages)[number]]["adds"] = score - weigher.score(others)
        by_stage = {
            stage: weight / len(own)
            for own, weight in zip(stages.values(), weights.values, strict=True)
            for stage in own
            if weight
        }
        cross_fitted = weigher.cross_fitted()
        return Blend(parts, by_stage, weights.offset, {"members": members}, cross_fitted)

    def load(self, folder: Path, run: Workspace) -> "Blend":
        about = files.read_json(folder / "model.json", version=VERSION)
        known = {stage: seed for seeds in self._seeds.values() for stage, seed in seeds.items()}
        kind = kind_named(about["kind"])
        parts = {
            stage: Part(known[stage], kind, about["labels"], run) for stage in about["weights"]
        }
        return Blend(parts, about["weights"], about["offset"])


@dataclasses.dataclass(frozen=True)
class Part(Scorer):
    """A fit in a blend. It answers from the logits that it has kept, or else loads its model."""

    seed: Seed
    kind: Kind
    labels: Sequence[str]
    run: Workspace

    @functools.cached_property
    def model(self) -> Model:
        return as_model(self.fitted, self.kind, self.labels)

    @functools.cached_property
    def fitted(self) -> Fitted:
        folder = self.seed.folder
        if not folder.model.exists():
            raise UserError(
                f"{folder.model} is missing, and the blend needs it. "
                f"Remove {folder.path}, and run again."
            )
        return self.seed.system.resolve(self.kind).load(folder.model, self.run)

    def remembered(self) -> Model:
        """The same model, which is loaded only for inputs whose logits were not kept."""
        if not self._kept:
            return self.model
        problem_type = _PROBLEM_TYPES.get(self.kind.problem)
        return Model([self], Decoder(self.labels, problem_type, self._kept.get("transitions")))

    def has_logits(self, inputs: Sequence[Inputs]) -> bool:
        return _digest(inputs, "has_context" in self._kept) in self._kept

    def logits(self, inputs: Sequence[Inputs]) -> list[Scores]:
        rows = self._kept.get(_digest(inputs, "has_context" in self._kept))
        if rows is None:
            return self.model.logits(inputs)
        sizes = [len(item) if self.kind.labels_words else 1 for item in inputs]
        return np.split(rows, np.cumsum(sizes[:-1], dtype=int))

    @functools.cached_property
    def _kept(self) -> dict[str, np.ndarray]:
        try:
            with np.load(io.BytesIO(self.seed.folder.logits.read_bytes())) as stored:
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
    parts: Mapping[str, Part]  # by stage, as are the weights
    weights: Mapping[str, float]  # of the fits that it uses
    offset: float
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    cross_fitted: list[Prediction] | None = None

    def export(self) -> Model:
        if self._is_parser:
            return self._used[0].fitted.export()
        return self._sum([part.model for part in self._used])

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        if self._is_parser:
            return self._used[0].fitted.decode(inputs)
        return self._sum([part.remembered() for part in self._used]).decode(inputs)

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return [prediction.labels for prediction in self.decode(inputs)]

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        scores = (files.read_json(part.seed.folder.scores, version=1) for part in self._used)
        has_context = any(row["details"].get("context") for row in scores)
        return (
            self.details | {"fits": list(self.weights)} | ({"context": True} if has_context else {})
        )

    def save(self, folder: Path) -> None:
        first = self._used[0]
        about: dict[str, Any] = {"kind": first.kind.name, "labels": list(first.labels)}
        about |= {"weights": self.weights, "offset": self.offset}
        files.write_json(folder / "model.json", about, version=VERSION)

    @property
    def _used(self) -> list[Part]:
        return [self.parts[stage] for stage in self.weights]

    @property
    def _is_parser(self) -> bool:
        return self._used[0].kind.problem is Problem.TREE

    def _sum(self, models: Sequence[Model]) -> Model:
        return weighted_sum(models, list(self.weights.values()), self.offset)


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
