"""Training a head on the engine, at one learning rate and with one seed."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from bert_flax.engine.allocator import HeapTrimmer
from bert_flax.engine.loop import Loop, Trainer
from bert_flax.engine.mesh import BY_EXAMPLE
from bert_flax.engine.step import Metrics, State, Step
from bert_flax.errors import UserError
from bert_flax.model.blocks import Params
from bert_flax.model.dropout import dropout_key
from bert_flax.progress import Progress
from tasks.datasets.task import Task
from tasks.heads.head import TargetsAt
from tasks.systems.fitting.objective import HeadBatch, HeadObjective, Items, place
from tasks.systems.fitting.recipes import Recipe
from tasks.systems.system import Fitted

_update = jax.jit(Step.__call__, static_argnums=0, donate_argnums=1)


class Diverged(UserError):
    def __str__(self) -> str:
        return f"{self.args[0]}: the loss is not finite. Lower this system's `learning_rate`."


class Trained(NamedTuple):
    params: Params
    epoch: int  # the one that `params` are from
    learning_rate: float
    seed: int


@dataclasses.dataclass(frozen=True)
class Problem:
    """Everything that a neural system provides to have a task fitted."""

    task: Task
    objective: HeadObjective
    items: Items  # of `task.train`, and of what a teacher has labelled
    recipe: Recipe
    initial: Callable[[int], Params]  # the weights to train, for a seed
    # Scores weights on dev. If it is given, the best epoch is kept, and otherwise the last.
    score: Callable[[Params], float] | None
    finish: Callable[[Trained], Fitted]
    frozen: Params | None = None  # the weights not to train, already on the devices
    targets: TargetsAt | None = None  # at places of `items`; the default is the gold labels


class Trial(Trainer):
    """`done`, `scores`, `state` and `best` are all that a checkpoint has to hold."""

    def __init__(self, problem: Problem, rate: float, seed: int, save: Callable[[], None]) -> None:
        self._problem, self.rate, self._seed, self._save = problem, rate, seed, save
        self._recipe = dataclasses.replace(problem.recipe, learning_rate=rate)
        self._step = Step(problem.objective, self._recipe.optimizer(problem.objective.head))
        self._key, self._steps_in_epoch = dropout_key(seed), len(problem.items.batching)
        self.steps, self.done = self._recipe.epochs * self._steps_in_epoch, 0
        self.scores: list[float] = []  # on dev, after each epoch
        self.state: Any = None
        self.best: Params | None = None
        self._heap = HeapTrimmer()

    def run(self, loop: Loop) -> Trained:
        if self.state is None:
            params = place(_copy(self._problem.initial(self._seed)))  # each step donates them
            self.state = State(params, jax.jit(self._step.optimizer.init)(params))
        self.state = place(self.state)
        self._heap.trim_if_grown()
        with Progress(self._problem.task.name, self.steps, "steps", self.done) as progress:
            loop.run(self, self.done, self.steps, progress)
        if self.best is None:
            params, epoch = jax.device_get(self.state.params), self._recipe.epochs
        else:  # the last of the epochs that tie
            params, epoch = self.best, len(self.scores) - self.scores[::-1].index(max(self.scores))
        return Trained(params, epoch, self.rate, self._seed)

    def batches(self, start: int) -> Iterator[HeadBatch]:
        problem, items = self._problem, self._problem.items
        targets = problem.targets or problem.objective.head.gold(problem.task.train)
        starts, random = np.cumsum([0, *items.places]), np.random.default_rng(self._seed)
        places = np.arange(starts[-1])
        if items.counts:  # all the windows of a text stand for its one place
            places = np.arange(len(items.counts)).repeat(items.counts)
        for epoch in range(self._recipe.epochs):
            groups = list(items.batching.shuffled(random))
            if (first := max(0, start - epoch * len(groups))) >= len(groups):
                continue
            for group, batch in zip(groups[first:], items.collate(groups, first), strict=True):
                rows = targets(
                    np.concatenate([places[starts[n] : starts[n + 1]] for n in group.items])
                )
                padded = jax.tree.map(functools.partial(_padded, batch.scored), rows)
                labelled = batch._replace(targets=padded, first_rows=group.first_rows)
                placed = place(labelled, BY_EXAMPLE)
                yield placed._replace(frozen=self._problem.frozen)

    def update(self, batch: HeadBatch, done: int) -> Metrics:
        rate = np.float32(self._recipe.rate(done, self._steps_in_epoch, self.scores))
        self.state, metrics = _update(self._step, self.state, batch, self._key, done, rate)
        self.done = done + 1
        if jax.default_backend() == "cpu":  # or two steps' buffers would be alive at once
            jax.block_until_ready(self.state)
            self._heap.trim_if_grown()
        return metrics

    def record(self, done: int, metrics: dict[str, float]) -> None:
        if not math.isfinite(metrics["loss"]):
            raise Diverged(self._problem.task.name)

    def evaluates_at(self, done: int) -> bool:
        return done % self._steps_in_epoch == 0

    def evaluate(self, done: int) -> bool:
        if score := self._problem.score:
            self.scores.append(score(self.state.params))
            if self.scores[-1] == max(self.scores):
                self.best = _copy(self.state.params)
        return not self._recipe.has_ended(self.scores)

    def save(self) -> None:
        self._save()


def _padded(scored: np.ndarray, rows: np.ndarray) -> np.ndarray:
    padded = np.zeros(scored.shape + rows.shape[1:], rows.dtype)
    padded[scored] = rows
    return padded


def _copy(params: Params) -> Params:
    return jax.tree.map(np.array, params)
