"""Fitting the rules to a budget: the recipe, its upgrades and the steps of pre-training."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from bert_flax.errors import UserError
from bert_flax.interop.load import Pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import PreTraining
from bert_flax.pretraining.config import BertConfig
from bert_flax.pretraining.cost import step_flops
from bert_flax.pretraining.recipes import RecipeName
from classic_embeddings import extra
from tasks.planning import rules
from tasks.planning.machine import layer_weights
from tasks.planning.rules import KNOWS_BELOW, MOST_UNKNOWN, Choice, Shape, UpgradePath
from tasks.planning.sections import Situation, public_model

_ROWS, _ROWS_AT_ONCE, _LENGTH = 24, 8, 64
_MASK_EVERY = 7


class Familiarity(NamedTuple):
    # The model's loss on masked pieces, divided by the loss of guessing them from their frequency
    # in the sample. The division corrects for small pieces, which are easy in any language.
    relative_loss: float
    unknown: float  # the share of the sample's pieces that are [UNK]

    @property
    def knows(self) -> bool:
        return self.relative_loss < KNOWS_BELOW

    @property
    def can_spell(self) -> bool:
        return self.unknown <= MOST_UNKNOWN


def measure_familiarity(model: Pretrained, sentences: Sequence[str]) -> Familiarity:
    special, length = model.tokenizer.special, min(_LENGTH, model.config.positions)
    pieces = np.array([piece for ids in model.tokenizer.encode(sentences) for piece in ids], int)
    # Stretches of text from all over the sample.
    starts = np.linspace(0, len(pieces), _ROWS, endpoint=False, dtype=int)
    rows = pieces.take(starts[:, None] + np.arange(length), mode="wrap")
    rows[:, 0], rows[:, -1] = special.cls, special.sep
    positions = np.arange(_MASK_EVERY // 2, length - 1, _MASK_EVERY)
    targets = rows[:, positions]
    rows[:, positions] = special.mask
    network = PreTraining(model.config, Compute(), model.vocab_size)

    @jax.jit
    def losses(params: Params, ids: Array, targets: Array) -> Array:
        places = np.tile(positions, (len(ids), 1))
        logits, _ = network.apply({"params": params}, ids, 0 * ids, ids >= 0, places)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)

    params, parts = jax.device_put(model.params), np.arange(_ROWS).reshape(-1, _ROWS_AT_ONCE)
    masked = np.concatenate([losses(params, rows[part], targets[part]) for part in parts])

    # Witten-Bell smoothing, with the piece itself left out of its count.
    counts = np.bincount(pieces)
    distinct = np.count_nonzero(counts)
    shares = (counts[targets] - 1 + distinct / model.vocab_size) / (len(pieces) - 1 + distinct)
    is_spelt = targets != special.unk
    relative = masked[is_spelt].sum() / -np.log(shares[is_spelt]).sum() if is_spelt.any() else 1
    return Familiarity(float(relative), float(np.mean(pieces == special.unk)))


_LIBRARIES = {"fasttext": ("fasttext", "numba"), "flair": ("flair", "torch")}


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
    familiarity: Familiarity | None  # None if it was not measured

    def decide(self, recipe: RecipeName | None) -> Decision:
        tried = []
        for path, reason in self._upgrade_paths(recipe):
            if self._fits(self._with_steps(path.least, path, share=0)):
                return self._upgraded(path, reason)
            tried.append(path)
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

    def _upgrade_paths(self, recipe: RecipeName | None) -> Iterator[tuple[UpgradePath, str]]:
        """The best first, each with its reason. This is lazy, since timing a shape is slow."""
        if recipe == "adapt":
            yield self._adapting(is_forced=True), "as asked"
            return
        has_much_text = self.situation.work.text.words >= rules.SHAPES[-1].fewest_words
        if recipe:
            reason = "as asked"
        elif not self.familiarity:
            reason = "since the public model is not available"
        elif not self.familiarity.can_spell:
            reason = "since the public model's vocabulary does not cover this language"
        elif has_much_text and self._shapes("fast")[0] == rules.SHAPES[-1]:
            reason = "since there is enough text and time for a full-sized model"
        else:
            path = self._adapting(is_forced=False)
            yield path, "since the time allows it"
            reason = f"since adapting would need about {self._least_hours(path):g} hours"
            if not self._fits_in_memory(path.least):
                reason = "since adapting would not fit in memory"
        scratch = recipe or "fast"
        for shape in self._shapes(scratch):
            yield rules.from_scratch(scratch, shape, self._tasks), reason

    def _adapting(self, is_forced: bool) -> UpgradePath:
        assert self.familiarity
        layers = self.situation.work.outside[public_model()].config.layers
        is_known = self.familiarity.knows
        if not (is_known or is_forced):
            return rules.adapting_to_a_new_language(layers, self._tasks)
        path = rules.adapting(layers, is_known, self._tasks)
        if not self.familiarity.can_spell:  # it needs a new vocabulary, not a trimmed one
            least = dataclasses.replace(path.least, pieces=rules.SHAPES[0].pieces)
            return path._replace(least=least)
        return path

    def _shapes(self, recipe: RecipeName) -> list[Shape]:
        """The largest shape that the text and the budget can train, and then each smaller one."""

        def can_train(shape: Shape, flop_seconds: float) -> bool:
            bert = BertConfig.model_validate(self.situation.bert(Choice.of_shape(recipe, shape)))
            phase = bert.schedule()[0]
            steps = rules.SHAPE_SHARE * self._seconds / flop_seconds
            steps /= step_flops(bert, shape.pieces, phase)
            wanted = rules.PIECES_FOR_A_WEIGHT * shape.layers * layer_weights(bert.model)
            return steps * phase.batch_size * phase.length >= wanted

        shapes = [s for s in rules.SHAPES if s.fewest_words <= self.situation.work.text.words]
        timed, best = -1, 0
        while best > timed:  # a wider model does more arithmetic in a second, so it is timed anew
            timed, shape = best, shapes[best]
            bert = self.situation.study(Choice.of_shape(recipe, shape)).bert
            assert bert
            step = bert, shape.pieces, bert.schedule()[0]
            flop = self.situation.machine.pretraining_step(*step).seconds / step_flops(*step)
            best = max((n for n, one in enumerate(shapes) if can_train(one, flop)), default=0)
        return shapes[best::-1]

    def _upgraded(self, path: UpgradePath, reason: str) -> Decision:
        """Take each upgrade that fits, and give the time that is left to pre-training."""
        choice = path.least
        extras = rules.SPARE_TIME if self.has_budget else rules.NO_BUDGET
        for share, change in path.upgrades + extras:
            better = dataclasses.replace(choice, **change)
            if not self._is_possible(better, change):
                continue
            if self._fits(self._with_steps(better, path, share)):
                choice = better
        epoch = self._steps_in_epoch(choice)
        most = epoch * (path.most_epochs if self.has_budget else path.enough_epochs)
        choice = self._with_steps(choice, path, share=0)
        least, most = choice.steps, max(most, choice.steps)
        for _ in range(3):  # checkpoints and evaluations make the time non-linear in the steps
            spare = self._seconds - self._seconds_of(choice)
            steps = min(most, max(least, choice.steps + spare / self._step_seconds(choice)))
            choice = dataclasses.replace(choice, steps=int(float(f"{steps:.3g}")))
        if choice.recipe != "paper" and choice.steps > rules.DROPOUT_FROM_EPOCHS * epoch:
            choice = dataclasses.replace(choice, dropout=rules.DROPOUT)
        return Decision(choice, reason, choice.steps / epoch, steps == most)

    def _is_possible(self, choice: Choice, change: dict[str, object]) -> bool:
        for name in rules.SHARES.keys() & change:
            seconds = self.situation.costs(choice)[name].seconds
            if extra.absent(*_LIBRARIES[name]) or seconds > rules.SHARES[name] * self._seconds:
                return False
        if "teacher_words" in change and not self._has_teacher(choice):
            return False
        return not choice.public_tasks or public_model() in self.situation.work.outside

    def _has_teacher(self, choice: Choice) -> bool:
        """Whether some model can label the corpus for a student.

        Our model teaches if it is large. Otherwise the public model does, if it knows the language.
        A task with marked spans cannot be taught, since a corpus has none to label.
        """
        if self.situation.is_large(choice):
            tasks = self._tasks
        elif self.familiarity and self.familiarity.knows:
            tasks = list(choice.public_tasks)
        else:
            return False
        return any(not self.situation.work.tasks[task].kind.marks_spans for task in tasks)

    def _with_steps(self, choice: Choice, path: UpgradePath, share: float) -> Choice:
        """The choice with as many steps as fill `share` of the budget, within the path's limits."""
        epoch = self._steps_in_epoch(choice)
        least = min(path.least_pieces / self._pieces_in_step(choice), path.most_epochs * epoch)
        due = min(share * self._seconds / self._step_seconds(choice), path.enough_epochs * epoch)
        return dataclasses.replace(choice, steps=math.ceil(max(rules.FEWEST_STEPS, least, due)))

    def _least_hours(self, path: UpgradePath) -> float:
        """For the smallest run, rounded up with a margin, since the next timing will differ."""
        hours = 1.1 * self._seconds_of(self._with_steps(path.least, path, share=0)) / 3600
        digits = 1 - math.floor(math.log10(hours))
        return round(hours + 0.5 / 10**digits, digits)

    def _fits(self, choice: Choice) -> bool:
        return self._seconds_of(choice) <= self._seconds and self._fits_in_memory(choice)

    def _fits_in_memory(self, choice: Choice) -> bool:
        peak = max(cost.bytes for cost in self.situation.costs(choice).values())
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
        return self.situation.bert(choice)["batch_size"] * rules.LENGTH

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
