"""Reading from a run's folder what the report says of its tasks and its pre-training."""

import collections
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from bert_flax.corpus.stored import Corpus
from bert_flax.data.store import count_pieces
from bert_flax.engine.logbook import HELD_OUT, read_rows
from tasks.datasets.catalogue import Benchmark, Published, benchmark_named
from tasks.datasets.copies import copies_in
from tasks.datasets.stored import read_stored
from tasks.datasets.task import Task
from tasks.labels.example import Inputs
from tasks.report.advice import Evidence, Pretraining
from tasks.report.breakdowns import score_without
from tasks.report.outcome import Origin, Outcome, Profile, Run
from tasks.report.parts import metric_name, visible
from tasks.scoring.names import has_names, names_in
from tasks.study.config import Study
from tasks.study.costs import read_cost
from tasks.study.experiments import (
    BySystem,
    Scored,
    read_curve,
    read_more_tests,
    read_training_sets,
)
from tasks.study.layout import Result
from tasks.study.scores import note_on, read_scores
from tasks.study.stage import Stage
from tasks.systems.encoder.system import BertSystem
from tasks.systems.system import System

_BORROWED = "Our training set has items from further files."


def read_outcomes(study: Study, results: Sequence[Stage]) -> list[Outcome]:
    """Each task's outcome, in the config's order."""
    runs: dict[str, BySystem] = {name: {} for name in study.tasks}
    for stage in results:
        row, folder = read_scores(study, stage.name), study.folder.result(stage.name)
        predicted = read_stored(folder.predictions("test"), study.tasks[row["task"]].kind)
        run = Scored(row, [one.labels for one in predicted])
        runs[row["task"]].setdefault(row["system"], []).append(run)
    return [_outcome(study, name, found) for name, found in runs.items() if found]


def copies_note(study: Study, rows: Sequence[Mapping[str, Any]]) -> str | None:
    """For a card: how many test items were trained on, and these seeds' score without them."""
    task = Task.open(study.folder.task(rows[0]["task"]))
    if not task.copies:
        return None
    seeds = []
    for row in rows:
        folder = study.folder.result(Result(row["system"], row["task"], row["seed"]).stage)
        predicted = read_stored(folder.predictions("test"), task.kind)
        seeds.append([example.labels for example in predicted])
    score = score_without(task.kind, [example.labels for example in task.test], seeds, task.copies)
    return (
        f"The training set also has {len(task.copies):,} of the {len(task.test):,} test items. "
        f"Without them, {metric_name(task.kind.headlines[0])} is {score}."
    )


def read_evidence(study: Study) -> Evidence:
    words = Corpus.open(study.folder.corpus).total("train").words if study.corpus else None
    if not study.bert:
        return Evidence(None, words)
    phases = study.bert.schedule()
    positions = sum((phase.end - phase.start) * phase.batch_size * phase.length for phase in phases)
    passes = positions / count_pieces(study.folder.tokens, "train")
    held_out = read_rows(study.folder.bert, HELD_OUT)
    return Evidence(Pretraining(passes, held_out, is_adapted=bool(study.bert.init)), words)


def system_titles(study: Study) -> dict[str, str]:
    return _distinct({name: system.title for name, system in study.systems.items()})


def task_titles(study: Study) -> dict[str, str]:
    return _distinct({name: task.title for name, task in study.tasks.items()})


def _distinct(given: Mapping[str, str | None]) -> dict[str, str]:
    """The titles, with the name from the config added to any two that would be the same."""
    titles = {name: visible(title or "") or name for name, title in given.items()}
    while (counts := collections.Counter(titles.values())).total() > len(counts):
        titles = {n: f"{t} ({n})" if counts[t] > 1 and t != n else t for n, t in titles.items()}
    return titles


def _outcome(study: Study, name: str, runs: BySystem) -> Outcome:
    task, config = Task.open(study.folder.task(name)), study.tasks[name]
    benchmark = benchmark_named(config.benchmark, task.kind) if config.benchmark else None
    titles = system_titles(study)

    def titled(found: BySystem) -> dict[str, list[Run]]:
        systems = (system for system in titles if system in found)
        return {titles[system]: [Run(*seed) for seed in found[system]] for system in systems}

    plain = Outcome(
        name,
        task.kind,
        note_on(study, name),
        benchmark,
        len(task.train),
        task.test,
        titled(runs),
        {titles[system]: _profile(study, system, name) for system in runs},
        task_titles(study)[name],
    )
    return dataclasses.replace(
        plain,
        published=_published(benchmark, task),
        is_official=not (task.folds or task.borrowed),
        folds=config.folds or 0,
        borrowed=task.borrowed,
        copies=task.copies,
        curve={size: titled(found) for size, found in read_curve(study, name).items()},
        more_tests={
            key: dataclasses.replace(
                plain,
                test=more.test,
                runs=titled(more.runs),
                copies=copies_in(task.kind, more.test, task.train),
            )
            for key, more in read_more_tests(study, name).items()
        },
        known_names=_known_names(study, name, task) if has_names(task.kind) else (),
    )


def _published(benchmark: Benchmark | None, task: Task) -> list[Published]:
    """The published scores. There are none to compare with folds, which test on other items."""
    rows = list(benchmark.published_rows) if benchmark and not task.folds else []
    if task.borrowed:
        return [row._replace(differs=f"{row.differs} {_BORROWED}".strip()) for row in rows]
    return rows


def _known_names(study: Study, name: str, task: Task) -> list[frozenset[Inputs]]:
    known: dict[int, frozenset[Inputs]] = {}
    for train, places in read_training_sets(study, name):
        known |= dict.fromkeys(places, names_in(task.kind, train))
    return [known[place] for place in range(len(task.test))]


def _profile(study: Study, name: str, task: str) -> Profile:
    system, titles = study.systems[name], system_titles(study)
    voters = (titles[voter.system] for voter in map(Result.of, system.voters(task)) if voter)
    members, teachers = tuple(dict.fromkeys(voters)), tuple[str, ...]()
    if teacher := getattr(system, "teacher", None):
        profile = _profile(study, teacher, task)
        teachers = (titles[teacher], *profile.members, *profile.teachers)
    return Profile(
        _origin(study, system),
        system.uses_devices,
        read_cost(study, name, task),
        members,
        teachers,
        name,
        list(study.systems).index(name),
        is_trivial=not system.can_collapse,
    )


def _origin(study: Study, system: System) -> Origin:
    if not getattr(system, "pretrained", True):
        return "none"
    if isinstance(system, BertSystem) and system.layers:
        return _origin(study, study.encoders_in(system.teacher)[0][1])
    model = getattr(system, "model", None)
    if system.scores_the_export() or (study.bert and model == os.fspath(study.folder.export)):
        return "bert"
    if system.reloads_needs:
        return "embeddings" if system.needs() else "outside"
    return "outside" if model else "none"
