"""What each system costs on a task, from the sizes and timings that its fits have stored."""

import contextlib
from typing import Any

from bert_flax import files
from tasks.report.costs import Cost, of_vote
from tasks.study.config import Study
from tasks.study.layout import Result
from tasks.study.scores import read_scores
from tasks.study.timing import read_timing


def read_cost(study: Study, system: str, task: str) -> Cost:
    """The first seed's cost. Later seeds reuse its search, its compiled steps and its features."""
    if voters := study.systems[system].voters(task):
        return of_vote([_of_fit(study, voter) for voter in map(Result.of, voters) if voter])
    return _of_fit(study, Result(system, task, study.seed))


def _of_fit(study: Study, result: Result) -> Cost:
    """One fit's cost.

    The embeddings are counted for the first seed only. The speed is the first seed's too, since
    later seeds reuse its vectors of the test set.
    """
    size: dict[str, Any] = {}
    # The file may be lost or damaged, if the run stopped before repairing it.
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        size = read_scores(study, result.stage).get("size", {})
    first = result._replace(seed=study.seed)
    on_disk = [size.get("bytes"), size.get("embedding_bytes") if result == first else 0]
    return Cost(
        size.get("parameters"),
        None if None in on_disk else sum(filter(None, on_disk)),
        read_timing(study.folder.result(first.stage)).words_per_second,
        read_timing(study.folder.result(result.stage)).fit_seconds,
    )
