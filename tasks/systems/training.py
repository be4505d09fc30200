"""The fit loop: its optimisers, one trial at one rate, and the search over rates."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from bert_flax import files
from bert_flax.engine import snapshot
from bert_flax.engine.hosts import HeapTrimmer
from bert_flax.engine.loop import Loop, Trainer
from bert_flax.engine.mesh import BY_EXAMPLE
from bert_flax.engine.step import Metrics, State, Step, clip, decay_mask
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from bert_flax.model.dropout import dropout_key
from bert_flax.plateau import count_plateaus
from bert_flax.progress import Progress
from tasks.data.task import Task
from tasks.systems.heads import Head, TargetsAt
from tasks.systems.objective import HeadBatch, HeadObjective, Items, place
from tasks.systems.system import Fitted, rate_checkpoint

log = logging.getLogger(__name__)

# The two training recipes: fine-tuning as in transformers, and annealing as in flair.
#
# Each optimizer has a learning rate of 1, and the step scales its updates by `rate`. So all
# learning rates share one compiled step.

_MOST_HALVINGS = 10


@dataclasses.dataclass(frozen=True)
class FineTuning:
    """AdamW, at a rate that rises over the share `warmup` of the steps and then falls to 0."""

    epochs: int
    batch_size: int
    learning_rate: float
    warmup: float
    weight_decay: float
    epsilon: float
    layer_decay: float = 1
    classifier_rate: float | None = None  # if the last layer has a rate of its own
    optimizer: str = "adamw"

    def transform(self, head: Head) -> optax.GradientTransformation:
        factors = dict(head.rate_factors(self.learning_rate))
        if self.classifier_rate:
            factors["classifier"] = max(1, self.classifier_rate / self.learning_rate)
        return _adamw(self.epsilon, self.weight_decay, self.layer_decay, tuple(factors.items()))

    def rate(self, step: Any, steps_in_epoch: int, scores: Sequence[float] = ()) -> Any:
        """The learning rate at one step, or at an array of steps."""
        steps = self.epochs * steps_in_epoch
        warm = int(self.warmup * steps)
        return self.learning_rate * np.interp(step, [0, warm, steps], [not warm, 1, 0])

    def has_ended(self, scores: Sequence[float]) -> bool:
        return False


@dataclasses.dataclass(frozen=True)
class Annealing:
    """SGD or Adam, at a rate that halves whenever the score on dev has not improved for a while."""

    epochs: int
    batch_size: int
    learning_rate: float
    patience: int
    optimizer: str = "sgd"

    def transform(self, head: Head) -> optax.GradientTransformation:
        return _ADAM if self.optimizer == "adam" else _SGD

    def rate(self, step: int, steps_in_epoch: int, scores: Sequence[float]) -> float:
        return self.learning_rate / 2 ** self._halvings(scores)

    def has_ended(self, scores: Sequence[float]) -> bool:
        return self._halvings(scores) >= _MOST_HALVINGS

    def _halvings(self, scores: Sequence[float]) -> int:
        # While the score has not moved at all, the model still gives everything the commonest
        # label. Those epochs do not count as a plateau.
        later = itertools.dropwhile(lambda score: score == scores[0], scores)
        return count_plateaus([*scores[:1], *later], self.patience)


Recipe = FineTuning | Annealing


def settings_used(recipe: Recipe) -> dict[str, Any]:
    """The settings for the report's method, without the rate, which a search may change."""
    settings = {"optimizer": recipe.optimizer, **dataclasses.asdict(recipe)}
    del settings["learning_rate"]
    return {key: value for key, value in settings.items() if value is not None}


# JAX caches compiled steps by the optimizer's identity, so all seeds reuse these objects.
_SGD = optax.chain(clip(5.0), optax.sgd(1.0))
_ADAM = optax.chain(clip(5.0), optax.adam(1.0))


@functools.cache
def _adamw(
    epsilon: float, weight_decay: float, layer_decay: float, factors: tuple[tuple[str, float], ...]
) -> optax.GradientTransformation:
    def by_depth(updates: Any, _: Any) -> Any:
        names = (name for name in updates["encoder"] if name.startswith("layer_"))
        layers = 1 + max((int(name.removeprefix("layer_")) for name in names), default=0)
        depths = {"embeddings": layers + 1} | {f"layer_{n}": layers - n for n in range(layers)}
        encoder = {
            name: optax.tree.scale(layer_decay ** depths.get(name, 0), update)
            for name, update in updates["encoder"].items()
        }
        of_head = {name: optax.tree.scale(factor, updates[name]) for name, factor in factors}
        return updates | {"encoder": encoder} | of_head

    adamw = optax.adamw(1.0, eps=epsilon, weight_decay=weight_decay, mask=decay_mask)
    return optax.chain(clip(1.0), adamw, optax.stateless(by_depth))


# Training a head on the engine, at one learning rate and with one seed.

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
class Training:
    """Everything that a neural system provides to have a task fitted."""

    task: Task
    objective: HeadObjective
    items: Items  # of `task.train`, and of what a teacher has labelled
    recipe: Recipe
    initial: Callable[[int], Params]  # the weights to train, for a seed
    dev: Items | None  # with these, the epoch that is best on them is kept, and otherwise the last
    finish: Callable[[Trained], Fitted]
    targets: TargetsAt | None = None  # at places of `items`; the default is the gold labels


class Trial(Trainer):
    """`done`, `scores`, `state` and `best` are all that a checkpoint has to hold."""

    def __init__(
        self, training: Training, rate: float, seed: int, save: Callable[[], None]
    ) -> None:
        self._training = training
        self.rate = rate
        self._seed = seed
        self._save = save
        self._recipe = dataclasses.replace(training.recipe, learning_rate=rate)
        self._step = Step(training.objective, self._recipe.transform(training.objective.head))
        self._key = dropout_key(seed)
        self._steps_in_epoch = len(training.items.batching)
        self.steps = self._recipe.epochs * self._steps_in_epoch
        self.done = 0
        self.scores: list[float] = []  # on dev, after each epoch
        self.state: Any = None
        self.best: Params | None = None
        self._heap = HeapTrimmer()

    def run(self, loop: Loop) -> Trained:
        if self.state is None:
            params = place(_copy(self._training.initial(self._seed)))  # each step donates them
            self.state = State(params, jax.jit(self._step.optimizer.init)(params))
        self.state = place(self.state)
        self._heap.trim_if_grown()
        with Progress(self._training.task.name, self.steps, "steps", self.done) as progress:
            loop.run(self, self.done, self.steps, progress)
        if self.best is None:
            params = jax.device_get(self.state.params)
            epoch = self._recipe.epochs
        else:  # the last of the epochs that tie
            params = self.best
            epoch = len(self.scores) - self.scores[::-1].index(max(self.scores))
        return Trained(params, epoch, self.rate, self._seed)

    def batches(self, start: int) -> Iterator[HeadBatch]:
        training = self._training
        items = self._training.items
        targets = training.targets or training.objective.head.gold(training.task.train)
        starts = np.cumsum([0, *items.places])
        random = np.random.default_rng(self._seed)
        places = np.arange(starts[-1])
        if items.counts:  # all the windows of a text stand for its one place
            places = np.arange(len(items.counts)).repeat(items.counts)
        for epoch in range(self._recipe.epochs):
            groups = list(items.batching.shuffled(random))
            first = max(0, start - epoch * len(groups))
            if first >= len(groups):
                continue
            for group, batch in zip(groups[first:], items.collate(groups, first), strict=True):
                rows = targets(
                    np.concatenate([places[starts[n] : starts[n + 1]] for n in group.items])
                )
                padded = jax.tree.map(functools.partial(_padded, batch.scored), rows)
                labelled = batch._replace(targets=padded, first_rows=group.first_rows)
                yield place(labelled, BY_EXAMPLE)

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
            raise Diverged(self._training.task.name)

    def evaluates_at(self, done: int) -> bool:
        return done % self._steps_in_epoch == 0

    def evaluate(self, done: int) -> bool:
        training = self._training
        task = training.task
        if training.dev:
            inputs, gold = zip(*task.dev, strict=True)
            answers = training.objective.decode(self.state.params, training.dev, inputs, False)
            self.scores.append(task.kind.headline(gold, [answer.labels for answer in answers]))
            log.info("%s: this epoch scores %.2f on dev", task.name, self.scores[-1])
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


# A whole fit: choosing a learning rate on dev, training at it, and the checkpoint of both.

_SEED = 0  # every search uses this seed, so the chosen rate does not depend on the fit's seed


class Search:
    """Tries each rate, then trains the seed at the best. It saves only with a `checkpoint`."""

    def __init__(
        self, training: Training, rates: Sequence[float], checkpoint: Path | None, seed: int = _SEED
    ) -> None:
        self._training = training
        self._rates = list(rates)
        self._seed = seed
        self._checkpoint = checkpoint
        self._scores: list[float] = []  # on dev, of the rates that have been tried
        # The best weights so far, kept only if the fit's seed is `_SEED`.
        self._winner: Trained | None = None
        self._trial: Trial | None = None
        if checkpoint and checkpoint.exists():
            try:
                self._restore(checkpoint)
            except files.Damaged as error:
                log.warning("%s The fit starts again.", error)

    def run(self, loop: Loop) -> Trained:
        """The weights for the seed, at the rate that does best on dev with seed 0."""
        while self._is_searching():
            self._scores.append(self._try_next_rate(loop))
            loop.checkpoint(self._save)
        if set(self._scores) == {-math.inf}:
            raise Diverged(self._training.task.name)
        return self._winner or self._train(loop)

    def score_only_rate(self, loop: Loop) -> tuple[float, Trained | None]:
        """One rate of a search, as a job of its own. The checkpoint keeps its score and weights."""
        if not self._scores:
            score, self._winner = self._score(self._rates[0], loop)
            self._scores.append(score)
            self._save()
        return self._scores[0], self._winner

    def _is_searching(self) -> bool:
        return len(self._rates) > max(1, len(self._scores))

    def _next_trial(self) -> Trial:
        if self._is_searching():
            return Trial(self._training, self._rates[len(self._scores)], _SEED, self._save)
        best = self._scores.index(max(self._scores)) if self._scores else 0
        return Trial(self._training, self._rates[best], self._seed, self._save)

    def _train(self, loop: Loop) -> Trained:
        self._trial = self._trial or self._next_trial()
        try:
            return self._trial.run(loop)
        finally:
            self._trial = None

    def _try_next_rate(self, loop: Loop) -> float:
        number = len(self._scores)
        rate = self._rates[number]
        job_checkpoint = self._checkpoint and rate_checkpoint(self._checkpoint, number)
        if job_checkpoint and job_checkpoint.exists():
            self._trial = None
            score, trained = Search(self._training, [rate], job_checkpoint).score_only_rate(loop)
        else:
            score, trained = self._score(rate, loop)
        if trained and self._seed == _SEED and all(score > earlier for earlier in self._scores):
            self._winner = trained
        return score

    def _score(self, rate: float, loop: Loop) -> tuple[float, Trained | None]:
        task = self._training.task
        try:
            trained = self._train(loop)
        except Diverged:
            log.info("%s: rate %g diverges", task.name, rate)
            return -math.inf, None
        inputs, gold = zip(*task.dev, strict=True)
        score = task.kind.headline(gold, self._training.finish(trained).predict(inputs))
        log.info("%s: rate %g scores %.2f on dev", task.name, rate, score)
        return score, trained

    def _save(self) -> None:
        if not self._checkpoint:
            return
        about: dict[str, Any] = {"rates": self._rates, "scores": self._scores}
        about["progress"] = f"{len(self._scores)} of {len(self._rates)} rates tried"
        trees: dict[str, Any] = {}
        if self._winner:
            about["winner"] = self._winner[1:]
            trees["winner"] = self._winner.params
        trial = self._trial
        if trial:
            about["trial"] = trial.done, trial.scores
            about["progress"] = f"step {trial.done:,} of {trial.steps:,}, at rate {trial.rate:g}"
            trees |= {"state": trial.state, "best": trial.best}
        snapshot.save(self._checkpoint, about, trees)

    def _restore(self, path: Path) -> None:
        about = snapshot.read_about(path)
        training = self._training
        if about["rates"] != self._rates:  # an earlier seed has since chosen another
            return
        params = training.initial(_SEED)
        optimizer = training.recipe.transform(training.objective.head)
        state = State(params, jax.eval_shape(optimizer.init, params))
        trees = snapshot.read_trees(path, {"winner": params, "best": params, "state": state})
        self._scores = about["scores"]
        if "winner" in trees:
            self._winner = Trained(trees["winner"], *about["winner"])
        if "state" in trees:
            self._trial = trial = self._next_trial()
            trial.done, trial.scores = about["trial"]
            trial.state = trees["state"]
            trial.best = trees.get("best")
        log.info("%s: resuming from its checkpoint (%s)", training.task.name, about["progress"])
