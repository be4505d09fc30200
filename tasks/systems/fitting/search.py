"""A whole fit: choosing a learning rate on dev, training at it, and the checkpoint of both."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import jax

from bert_flax import files
from bert_flax.engine import snapshot
from bert_flax.engine.loop import Loop
from bert_flax.engine.step import State
from bert_flax.files import Path
from tasks.systems.fitting.checkpoints import rate_checkpoint
from tasks.systems.fitting.trial import Diverged, Problem, Trained, Trial

log = logging.getLogger(__name__)

_SEED = 0  # every search uses this seed, so the chosen rate does not depend on the fit's seed


class Search:
    """Tries each rate, then trains the seed at the best. It saves only with a `checkpoint`."""

    def __init__(
        self, problem: Problem, rates: Sequence[float], seed: int, checkpoint: Path | None
    ) -> None:
        self._problem, self._rates, self._seed = problem, list(rates), seed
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
            raise Diverged(self._problem.task.name)
        return self._winner or self._train(loop)

    def score_only_rate(self, loop: Loop) -> tuple[float, Trained | None]:
        """Score a single rate on dev, which `run` would skip. No weights if it diverges."""
        if not self._scores:
            score, self._winner = self._score(self._rates[0], loop)
            self._scores.append(score)
            self._save()
        return self._scores[0], self._winner

    def _is_searching(self) -> bool:
        return len(self._rates) > max(1, len(self._scores))

    def _next_trial(self) -> Trial:
        if self._is_searching():
            return Trial(self._problem, self._rates[len(self._scores)], _SEED, self._save)
        best = self._scores.index(max(self._scores)) if self._scores else 0
        return Trial(self._problem, self._rates[best], self._seed, self._save)

    def _train(self, loop: Loop) -> Trained:
        self._trial = self._trial or self._next_trial()
        try:
            return self._trial.run(loop)
        finally:
            self._trial = None

    def _try_next_rate(self, loop: Loop) -> float:
        rate = self._rates[number := len(self._scores)]
        job_checkpoint = self._checkpoint and rate_checkpoint(self._checkpoint, number)
        if job_checkpoint and job_checkpoint.exists():
            self._trial = None
            score, trained = try_alone(self._problem, rate, job_checkpoint, loop)
        else:
            score, trained = self._score(rate, loop)
        if trained and self._seed == _SEED and all(score > earlier for earlier in self._scores):
            self._winner = trained
        return score

    def _score(self, rate: float, loop: Loop) -> tuple[float, Trained | None]:
        task = self._problem.task
        try:
            trained = self._train(loop)
        except Diverged:
            log.info("%s: rate %g diverges", task.name, rate)
            return -math.inf, None
        inputs, gold = zip(*task.dev, strict=True)
        score = task.kind.headline(gold, self._problem.finish(trained).predict(inputs))
        log.info("%s: rate %g scores %.2f on dev", task.name, rate, score)
        return score, trained

    def _save(self) -> None:
        if not self._checkpoint:
            return
        about: dict[str, Any] = {"rates": self._rates, "scores": self._scores}
        about["progress"] = f"{len(self._scores)} of {len(self._rates)} rates tried"
        trees: dict[str, Any] = {}
        if winner := self._winner:
            about["winner"], trees["winner"] = winner[1:], winner.params
        if trial := self._trial:
            about["trial"] = trial.done, trial.scores
            about["progress"] = f"step {trial.done:,} of {trial.steps:,}, at rate {trial.rate:g}"
            trees |= {"state": trial.state, "best": trial.best}
        snapshot.save(self._checkpoint, about, trees)

    def _restore(self, path: Path) -> None:
        about, problem = snapshot.read_about(path), self._problem
        if about["rates"] != self._rates:  # an earlier seed has since chosen another
            return
        params, optimizer = problem.initial(_SEED), problem.recipe.optimizer(problem.objective.head)
        state = State(params, jax.eval_shape(optimizer.init, params))
        trees = snapshot.read_trees(path, {"winner": params, "best": params, "state": state})
        self._scores = about["scores"]
        if "winner" in trees:
            self._winner = Trained(trees["winner"], *about["winner"])
        if "state" in trees:
            self._trial = trial = self._next_trial()
            trial.done, trial.scores = about["trial"]
            trial.state, trial.best = trees["state"], trees.get("best")
        log.info("%s: resuming from its checkpoint (%s)", problem.task.name, about["progress"])


def try_alone(
    problem: Problem, rate: float, checkpoint: Path, loop: Loop
) -> tuple[float, Trained | None]:
    """One rate of a search, as a job of its own. The checkpoint keeps its score and weights."""
    return Search(problem, [rate], _SEED, checkpoint).score_only_rate(loop)
