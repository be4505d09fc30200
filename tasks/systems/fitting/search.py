"""Choosing a learning rate on dev."""

import logging
from collections.abc import Callable
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, Field, PositiveFloat

from bert_flax.settings import listed
from tasks.datasets.task import Task
from tasks.scoring.metrics import headline
from tasks.systems.fitting.training import Diverged
from tasks.systems.system import Fitted, Workspace

log = logging.getLogger(__name__)
F = TypeVar("F", bound=Fitted)

_SEED = 0  # the same for every search, so that the rate does not depend on which seed comes first


Rates = Annotated[tuple[PositiveFloat, ...], BeforeValidator(listed), Field(min_length=1)]


def at_best_rate(
    rates: tuple[float, ...], fit: Callable[[float, int], F], task: Task, seed: int, run: Workspace
) -> F:
    """`fit(rate, seed)` at the rate that does best on dev with seed 0."""
    if run.chosen_rate or len(rates) == 1:
        return fit(run.chosen_rate or rates[0], seed)
    inputs, gold = zip(*task.dev, strict=True)
    best = None
    for rate in rates:
        try:
            fitted = fit(rate, _SEED)
        except Diverged:
            log.info("%s: rate %g diverges", task.name, rate)
            continue
        score = headline(task.kind, gold, fitted.predict(inputs))
        log.info("%s: rate %g scores %.2f on dev", task.name, rate, score)
        if best is None or score > best[0]:
            best = score, rate, fitted
    if best is None:
        raise Diverged(task.name)
    _, rate, fitted = best
    return fitted if seed == _SEED else fit(rate, seed)
