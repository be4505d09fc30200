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
    """Of the first seed. Later ones reuse its search, its compiled steps and its features."""
    if voters := study.systems[system].voters(task):
        return of_vote([_of_fit(study, voter) for voter in map(Result.of, voters) if voter])
    return _of_fit(study, Result(system, task, study.seed))


def _of_fit(study: Study, result: Result) -> Cost:
    """A later seed costs what it adds to the first, but predicts no faster on new text."""
    size: dict[str, Any] = {}
    with contextlib.suppress(FileNotFoundError, files.Damaged):  # a stopped run has yet to mend it
        size = read_scores(study, result.stage).get("size", {})
    first = result._replace(seed=study.seed)
    on_disk = [size.get("bytes"), size.get("embedding_bytes") if result == first else 0]
    return Cost(
        size.get("parameters"),
        None if None in on_disk else sum(filter(None, on_disk)),
        read_timing(study.folder.result(first.stage)).words_per_second,
        read_timing(study.folder.result(result.stage)).fit_seconds,
    )
