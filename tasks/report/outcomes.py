"""Reading from a run's folder what the report says of its tasks and its pre-training."""

import collections
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from bert_flax.corpus.stored import Corpus
from bert_flax.data.store import count_pieces
from bert_flax.engine.logbook import HELD_OUT, read_rows
from bert_flax.files import Path
from bert_flax.interop import card
from bert_flax.settings import is_folder
from tasks.config import Study
from tasks.data.catalogue import Benchmark, Published, benchmark_named
from tasks.data.splitting import copies_in
from tasks.data.stored import read_stored
from tasks.data.task import Task
from tasks.kinds.example import Inputs
from tasks.layout import Result
from tasks.pipeline.stage import Stage
from tasks.report.breakdowns import score_without
from tasks.report.outcome import Origin, Outcome, Profile, Run
from tasks.report.parts import counted, in_prose, metric_name, visible
from tasks.report.results import (
    BySystem,
    Scored,
    note_on,
    read_cost,
    read_curve,
    read_more_tests,
    read_scores,
    read_training_sets,
)
from tasks.report.statistics import has_names, names_in
from tasks.report.verdict import Evidence, Pretraining
from tasks.systems.encoder import BertSystem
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


# Which models a system descends from, and which taught it, for its model card.


def origin_text(study: Study, result: Result) -> str:
    """The sentences of a card that say how the model was made."""
    system, kind = study.systems[result.system], study.tasks[result.task].kind
    made = f"It was made with bert-flax, as the system {result.system}, for a task of kind {kind}."
    if not isinstance(system, BertSystem):
        return made
    start = _start(study, system)
    if system.layers and system.pretrained:
        name, source = study.encoders_in(system.teacher)[0]
        part = f"The lowest {counted(system.layers, 'layer')}"
        part = "New layers on the embeddings" if system.hidden else part
        relation = "descends" if source.layers else "started"
        start = f"{part} of {name}, which {relation} from {start}."
    else:
        start = f"Trained from {start}."
    if not (teacher := teacher_name(system)):
        return f"{start} {made}"
    bases = (public_name(base_model(study, one)) for _, one in study.encoders_in(teacher))
    names = list(dict.fromkeys(filter(None, bases)))
    built_on = f" (built on {in_prose(names)})" if names else ""
    return f"{start} It was taught by {teacher}{built_on}, which labelled a corpus for it. {made}"


def _start(study: Study, system: BertSystem) -> str:
    """Names the initial weights of the system, or of the teacher that it is cut from."""
    if not (source := _source(study, system)):
        return "random weights"
    base = public_name(base_model(study, system))
    if not _starts_from_export(study, source):
        return str(base)
    corpus = f"a corpus in {card.language_name(study.language)}"
    return f"{base}, adapted to {corpus}" if base else f"an encoder pre-trained on {corpus}"


def teacher_name(system: System) -> str | None:
    """The system's teacher. A control with `teacher_words: 0` counts as having none."""
    return system.teacher if isinstance(system, BertSystem) and system.teacher_words != 0 else None


def base_model(study: Study, system: System) -> str | None:
    """The hub name or the folder of the model from outside the run that a system descends from."""
    if not (isinstance(system, BertSystem) and (source := _source(study, system))):
        return None
    return pretrained_from(study) if _starts_from_export(study, source) else source.base_model()


def _source(study: Study, system: BertSystem) -> BertSystem | None:
    """The system itself, or the teacher that it is cut from. None for random weights."""
    if system.pretrained and system.layers:
        return _source(study, study.encoders_in(system.teacher)[0][1])
    return system if system.pretrained else None


def _starts_from_export(study: Study, system: BertSystem) -> bool:
    return system.base_model() in (None, os.fspath(study.folder.export))


def pretrained_from(study: Study) -> str | None:
    return study.bert.init.model if study.bert and study.bert.init else None


def public_name(model: str | None) -> str | None:
    """A card is published, so it names a folder without its path."""
    return Path(model).name if model and is_folder(model) else model
