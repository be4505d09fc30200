"""How `init` spends a budget: the recipe, its upgrades and the steps of pre-training."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bert_flax.errors import UserError
from bert_flax.pretraining.config import BertConfig, RecipeName
from bert_flax.pretraining.cost import step_flops
from classic_embeddings import extra
from tasks.planning.encoders import Familiarity
from tasks.planning.machine import layer_weights
from tasks.planning.sections import FEWEST_STEPS, LENGTH, Choice, Depth, Situation

# The largest share of the budget that training each of these may take.
SHARES = {"fasttext": 0.05, "flair": 0.15}
LIBRARIES = {"fasttext": ("fasttext", "numba"), "flair": ("flair", "torch")}
DROPOUT = 0.1
DROPOUT_FROM_EPOCHS = 20  # without dropout, more epochs would memorise the text
TEACHER_WORDS = (100_000, 300_000, 1_000_000, 3_000_000)  # a student gets the most that fit


class Shape(NamedTuple):
    layers: int
    hidden: int
    pieces: int
    fewest_words: float  # the smallest corpus that is worth a model of this size

    def choice(self, recipe: RecipeName, fit_steps: int | None = None) -> Choice:
        return Choice(recipe, self.layers, self.hidden, self.pieces, fit_steps=fit_steps)


# A model from scratch gets the largest shape that can train on `PIECES_FOR_A_WEIGHT` pieces for
# each weight of its layers, within `SHAPE_SHARE` of the budget.
SHAPES = (
    Shape(3, 128, 8000, 0),
    Shape(3, 192, 8000, 3e4),
    Shape(4, 256, 8000, 1e5),
    Shape(6, 384, 16_000, 1e6),
    Shape(8, 512, 32_000, 1e7),
    Shape(12, 768, 50_000, 1e8),  # a budget and a text that reach this need no public model
)
PIECES_FOR_A_WEIGHT = 4
SHAPE_SHARE = 0.6
SHAPE_SHARE_BESIDE_PUBLIC = 0.2

# The share of the budget that must stay free for pre-training, and the fields of `Choice` to set.
Upgrade = tuple[float, dict[str, Any]]


class UpgradePath(NamedTuple):
    """The smallest run of a recipe that is worthwhile, and the upgrades to it, best first.

    Each upgrade that can be afforded is taken, and the time that is left goes to pre-training.
    """

    least: Choice
    least_pieces: float  # of pre-training
    enough_epochs: float  # beyond these, upgrades come before more pre-training
    most_epochs: float  # beyond these, the rest of the budget stays unused
    upgrades: list[Upgrade]


def adapting(layers: int, is_known: bool, tasks: Sequence[str]) -> UpgradePath:
    """Continuing a public model that has `layers`. `tasks` are sorted from the smallest."""
    share = 0.1 if is_known else 0.35
    upgrades: list[Upgrade] = [
        (0.05, {"layers": max(1, 2 * layers // 3)}),
        (0.05, {"fit_steps": 450}),
        (0.05, {"layers": layers}),
        *_public_system(share, tasks),
        (share, {"teacher_words": TEACHER_WORDS[0]}),
        (share, {"fasttext": True}),
        (share + 0.05, {"fit_steps": None, "public_steps": None}),
        *((share + 0.05, {"teacher_words": n}) for n in TEACHER_WORDS[1:]),
        *((share + 0.1, {"seeds": n, "public_seeds": n}) for n in (2, 3)),
    ]
    least = Choice("adapt", max(1, layers // 2), fit_steps=300)
    return UpgradePath(least, 20_000, enough_epochs=5, most_epochs=40, upgrades=upgrades)


def long_adaptation(layers: int, tasks: Sequence[str]) -> UpgradePath:
    """All layers and a long pre-training: with less, a model from scratch is better."""
    path = adapting(layers, False, tasks)
    upgrades = [(share, change) for share, change in path.upgrades if "layers" not in change]
    return path._replace(
        least=Choice("adapt", layers, fit_steps=450), least_pieces=2e7, upgrades=upgrades
    )


def from_scratch(recipe: RecipeName, shape: Shape, tasks: Sequence[str]) -> UpgradePath:
    """Only `fast` starts with shortened fits. Those of the `paper` recipe are short already."""
    longer = (450, 700, 1000, 1400, None) if recipe == "fast" else ()
    least = shape.choice(recipe, fit_steps=250 if longer else None)
    upgrades: list[Upgrade] = [
        *((0.35, {"fit_steps": n}) for n in longer),
        *((0.45, {"seeds": n}) for n in (2, 3)),  # the blend uses them all
        (0.45, {"fasttext": True}),
        *_public_system(0.5, tasks),
        *((0.5, {"teacher_words": n}) for n in TEACHER_WORDS),
        (0.6, {"public_steps": None}),
        *((0.6, {"public_seeds": n}) for n in (2, 3)),
    ]
    return UpgradePath(least, 200_000, enough_epochs=40, most_epochs=500, upgrades=upgrades)


def _fitting(
    is_large: bool, frozen: float | None, kept: float, steps: int | None
) -> dict[str, Any]:
    return {"public_depth": Depth(is_large, frozen, kept), "public_steps": steps}


# Where the public model knows the language, it gets the budget first: the largest encoder, with
# little of it trained. These are from the cheapest. Equal shares train a head alone.
PUBLIC_FITS = (
    _fitting(False, 2 / 3, 2 / 3, 500),
    _fitting(False, 2 / 3, 2 / 3, None),
    _fitting(True, 2 / 3, 2 / 3, 1000),
    _fitting(True, 1 / 2, 5 / 8, 300),
    _fitting(True, 1 / 2, 2 / 3, 450),
    _fitting(True, 1 / 2, 3 / 4, 450),
)


def beside_public(path: UpgradePath, public: Choice) -> UpgradePath:
    """Our own model, in the time that a public one which knows the language leaves."""
    fields = ("public_tasks", "public_depth", "public_steps")
    least = dataclasses.replace(path.least, **{name: getattr(public, name) for name in fields})
    longer = [change for _, change in path.upgrades if "fit_steps" in change]
    changes = [
        *longer,
        {"public_steps": None},
        {"public_seeds": 2},
        {"teacher_words": TEACHER_WORDS[0]},
        {"fasttext": True},
        {"teacher_words": TEACHER_WORDS[1]},
        _fitting(True, 1 / 3, 5 / 6, None),
        {"seeds": 2},
        {"teacher_words": TEACHER_WORDS[2]},
        {"seeds": 3, "public_seeds": 3},
        _fitting(True, None, 1, None),
        {"teacher_words": TEACHER_WORDS[3]},
    ]
    return path._replace(least=least, upgrades=[(0.15, change) for change in changes])


# With --hours, time that is still left buys more seeds. The blend holds them all in memory, which
# is why the public model gets no more.
SPARE_TIME: list[Upgrade] = [(0.7, {"seeds": n}) for n in (4, 5, 7, 10)]
# Without --hours, the config also gets the paper's Flair models, if they are cheap to train.
NO_BUDGET: list[Upgrade] = [(0.5, {"flair": True})]


def _public_system(share: float, tasks: Sequence[str]) -> list[Upgrade]:
    """Fine-tuning the public model on one more task at a time."""
    return [(share, {"public_tasks": tuple(tasks[: n + 1])}) for n in range(len(tasks))]


def _rounded(steps: float) -> int:
    return int(float(f"{steps:.3g}"))


class Decision(NamedTuple):
    choice: Choice
    reason: str  # why it has this recipe, as the end of a sentence
    epochs: float  # of pre-training
    is_text_used_up: bool  # whether the text, and not the time, limits pre-training


@dataclasses.dataclass(frozen=True)
class Chooser:
    situation: Situation
    hours: float
    has_budget: bool  # whether the user gave the hours; if not, they are a limit and no target

    @property
    def familiarity(self) -> Familiarity | None:
        """None if there is no public model."""
        return self.situation.public.familiarity

    def decide(self, recipe: RecipeName | None) -> Decision:
        public = None if recipe else self._public_first()
        tried = []
        for path, reason in self._upgrade_paths(recipe, public):
            tried.append(path)
            whole = beside_public(path, public) if public else path
            if self._fits(self._with_steps(whole.least, whole, share=0)):
                return self._upgraded(whole, reason)
        if public:
            return Decision(public, "", 0, False)
        possible = [path for path in (tried[0], tried[-1]) if self._fits_in_memory(path.least)]
        if not possible:
            raise UserError(f"No run would fit in the memory of {self._machine}.")
        least = min(map(self._least_hours, possible))
        if not self.has_budget:
            return dataclasses.replace(self, hours=2 * least).decide(recipe)
        data = "this text and these tasks" if self._tasks else "this text"
        raise UserError(
            f"--hours: {self.hours:g} is too little for {data} on {self._machine}. The least that "
            f"would do is --hours {least:g}."
        )

    def _public_first(self) -> Choice | None:
        """The most that the budget buys of a public model that knows the language, and no more."""
        familiarity = self.familiarity
        if not (self._tasks and familiarity and familiarity.knows and familiarity.can_spell):
            return None
        fits = (Choice(None, public_tasks=tuple(self._tasks), **fit) for fit in PUBLIC_FITS[::-1])
        return next(filter(self._fits, fits), None)

    def _upgrade_paths(
        self, recipe: RecipeName | None, public: Choice | None
    ) -> Iterator[tuple[UpgradePath, str]]:
        """The best first, each with its reason. This is lazy, since timing a shape is slow."""
        share = SHAPE_SHARE_BESIDE_PUBLIC if public else SHAPE_SHARE
        if recipe == "adapt":
            yield self._adapting(is_forced=True), "as asked"
            return
        has_much_text = self.situation.work.text.words >= SHAPES[-1].fewest_words
        if recipe:
            reason = "as asked"
        elif not self.familiarity:
            reason = "since the public model is not available"
        elif not self.familiarity.can_spell:
            reason = "since the public model's vocabulary does not cover this language"
        elif has_much_text and self._shapes("fast", share)[0] == SHAPES[-1]:
            reason = "since there is enough text and time for a full-sized model"
        else:
            path = self._adapting(is_forced=False)
            if public:  # a short adaptation would add nothing to it
                path = long_adaptation(self.situation.public_shape.layers, self._tasks)
            yield path, "since the time allows it"
            reason = f"since adapting would need about {self._least_hours(path):g} hours"
            if not self._fits_in_memory(path.least):
                reason = "since adapting would not fit in memory"
        scratch = recipe or "fast"
        for shape in self._shapes(scratch, share):
            yield from_scratch(scratch, shape, self._tasks), reason

    def _adapting(self, is_forced: bool) -> UpgradePath:
        assert self.familiarity
        layers = self.situation.public_shape.layers
        is_known = self.familiarity.knows
        if not (is_known or is_forced):
            return long_adaptation(layers, self._tasks)
        path = adapting(layers, is_known, self._tasks)
        if not self.familiarity.can_spell:  # it needs a new vocabulary, not a trimmed one
            least = dataclasses.replace(path.least, pieces=SHAPES[0].pieces)
            return path._replace(least=least)
        return path

    def _shapes(self, recipe: RecipeName, share: float) -> list[Shape]:
        """The largest shape that the text and this share of the budget can train, then the rest."""

        def can_train(shape: Shape, flop_seconds: float) -> bool:
            bert = BertConfig.model_validate(self.situation.bert(shape.choice(recipe)))
            phase = bert.schedule()[0]
            steps = share * self._seconds / flop_seconds
            steps /= step_flops(bert, shape.pieces, phase)
            wanted = PIECES_FOR_A_WEIGHT * shape.layers * layer_weights(bert.model)
            return steps * phase.batch_size * phase.length >= wanted

        shapes = [s for s in SHAPES if s.fewest_words <= self.situation.work.text.words]
        timed = -1
        best = 0
        while best > timed:  # a wider model does more arithmetic in a second, so it is timed anew
            timed = best
            shape = shapes[best]
            bert = self.situation.study(shape.choice(recipe)).bert
            assert bert
            step = bert, shape.pieces, bert.schedule()[0]
            flop = self.situation.machine.pretraining_step(*step).seconds / step_flops(*step)
            best = max((n for n, size in enumerate(shapes) if can_train(size, flop)), default=0)
        return shapes[best::-1]

    def _upgraded(self, path: UpgradePath, reason: str) -> Decision:
        """Take each upgrade that fits, and give the time that is left to pre-training."""
        choice = path.least
        extras = SPARE_TIME if self.has_budget else NO_BUDGET
        for share, change in path.upgrades + extras:
            better = dataclasses.replace(choice, **change)
            if not self._is_possible(better, change):
                continue
            if self._fits(self._with_steps(better, path, share)):
                choice = better
        epoch = self._steps_in_epoch(choice)
        most = epoch * (path.most_epochs if self.has_budget else path.enough_epochs)
        choice = self._with_steps(choice, path, share=0)
        most = max(most, choice.steps)
        choice = self._filling(choice, choice.steps, most)
        dropout_from = DROPOUT_FROM_EPOCHS * epoch
        if choice.recipe != "paper" and choice.steps > dropout_from:
            slower = self._filling(dataclasses.replace(choice, dropout=DROPOUT), FEWEST_STEPS, most)
            without = dataclasses.replace(choice, steps=int(dropout_from))
            choice = slower if slower.steps > dropout_from else without
        return Decision(choice, reason, choice.steps / epoch, choice.steps == _rounded(most))

    def _filling(self, choice: Choice, least: float, most: float) -> Choice:
        """The choice with as many steps as use up the budget, within these limits."""
        for _ in range(3):  # checkpoints, evaluations and the long phase make the time non-linear
            spare = self._seconds - self._seconds_of(choice)
            steps = min(most, max(least, choice.steps + spare / self._step_seconds(choice)))
            choice = dataclasses.replace(choice, steps=_rounded(steps))
        return choice

    def _is_possible(self, choice: Choice, change: dict[str, object]) -> bool:
        for name in SHARES.keys() & change:
            seconds = self.situation.costs(choice)[name].seconds
            if extra.absent(*LIBRARIES[name]) or seconds > SHARES[name] * self._seconds:
                return False
        if "teacher_words" in change and not self._has_teacher(choice):
            return False
        return not choice.public_tasks or self.familiarity is not None

    def _has_teacher(self, choice: Choice) -> bool:
        """Whether the blend has a member that is larger than a student, and better.

        That is our model if it is large, or a public model that knows the language. A task with
        marked spans cannot be taught, since a corpus has none to label.
        """
        is_known = self.familiarity and self.familiarity.knows
        does_all = len(choice.public_tasks) == len(self._tasks)
        has_public = is_known and does_all and self.situation.is_public_large(choice)
        tasks = (self.situation.work.tasks[name] for name in self._tasks)
        can_be_taught = any(task.kind.takes_raw_text for task in tasks)
        return can_be_taught and bool(has_public or self.situation.is_large(choice))

    def _with_steps(self, choice: Choice, path: UpgradePath, share: float) -> Choice:
        """The choice with as many steps as fill `share` of the budget, within the path's limits."""
        epoch = self._steps_in_epoch(choice)
        least = min(path.least_pieces / self._pieces_in_step(choice), path.most_epochs * epoch)
        due = min(share * self._seconds / self._step_seconds(choice), path.enough_epochs * epoch)
        return dataclasses.replace(choice, steps=math.ceil(max(FEWEST_STEPS, least, due)))

    def _least_hours(self, path: UpgradePath) -> float:
        """For the smallest run, rounded up with a margin, since the next timing will differ."""
        hours = 1.1 * self._seconds_of(self._with_steps(path.least, path, share=0)) / 3600
        digits = 1 - math.floor(math.log10(hours))
        return round(hours + 0.5 / 10**digits, digits)

    def _fits(self, choice: Choice) -> bool:
        return self._seconds_of(choice) <= self._seconds and self._fits_in_memory(choice)

    def _fits_in_memory(self, choice: Choice) -> bool:
        peak = max(cost.memory for cost in self.situation.costs(choice).values())
        return peak <= self.situation.machine.memory

    def _seconds_of(self, choice: Choice) -> float:
        return sum(cost.seconds for cost in self.situation.costs(choice).values())

    def _step_seconds(self, choice: Choice) -> float:
        study = self.situation.study(choice)
        assert study.bert
        encoder = self.situation.work.encoder(study)
        bert = study.bert.model_copy(update={"model": encoder.config})
        step = self.situation.machine.pretraining_step(bert, encoder.pieces, bert.schedule()[0])
        return step.seconds

    def _pieces_in_step(self, choice: Choice) -> int:
        return self.situation.bert(choice)["batch_size"] * LENGTH

    def _steps_in_epoch(self, choice: Choice) -> float:
        work = self.situation.work
        pieces = work.corpus_pieces(work.encoder(self.situation.study(choice)).tokenizer)
        return pieces / self._pieces_in_step(choice)

    @property
    def _seconds(self) -> float:
        return 3600 * self.hours

    @property
    def _machine(self) -> str:
        return self.situation.machine.name

    @property
    def _tasks(self) -> list[str]:
        """The tasks' names, from the smallest task."""
        return sorted(self.situation.tasks, key=self.situation.work.task_characters)
