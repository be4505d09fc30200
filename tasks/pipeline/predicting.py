"""Labelling new text with a system that a run has fitted."""

import functools
import logging

from bert_flax.corpus.sentences import SentenceConfig
from bert_flax.errors import UserError, suggestion
from bert_flax.language import Language
from tasks.config import Study
from tasks.data.catalogue import benchmark_named
from tasks.data.task import Task
from tasks.inference import calibration
from tasks.inference.calibration import Calibration
from tasks.inference.names import Names
from tasks.inference.predictor import Predictor
from tasks.inference.segment.learning import learn_segmenter
from tasks.inference.segment.segmenter import Cutter, load_segmenter
from tasks.inference.suggesting import fingerprints
from tasks.layout import FitKey
from tasks.pipeline.stages import fit_statuses
from tasks.report.results import dev_score, read_scores
from tasks.systems.system import Fitted, Workspace

log = logging.getLogger(__name__)


def open_predictor(study: Study, system: str, task: str, seed: int | None) -> Predictor:
    """Load one fit. Without a `seed`, take the finished one that is best on dev."""
    key = chosen_fit(study, system, task, seed)
    return predictor_of(study, key, load_fit(study, key), Task.open(study.folder.task(task)))


def load_fit(study: Study, key: FitKey) -> Fitted:
    folder = study.folder.fit(key).model
    try:
        return study.system_for(key.system, key.task).load(folder, Workspace(study.output))
    except FileNotFoundError as error:  # the first release recorded nothing of a model's files
        remedy = f"Remove {folder.parent}, and run again."
        raise UserError(f"{error.filename} is missing. {remedy}") from None


def predictor_of(study: Study, key: FitKey, fitted: Fitted, stored: Task) -> Predictor:
    folder = study.folder.fit(key).model
    config = study.tasks[key.task]

    @functools.cache
    def cutter() -> Cutter:
        segmenter = load_segmenter(folder)
        segmenter = segmenter or learn_segmenter(study.language, config, stored, study.data_dir)
        sample = "\n".join(" ".join(example.inputs) for example in stored.train[:1000])
        rules = study.corpus.sentences if study.corpus else SentenceConfig()
        return Cutter(segmenter, Language.of(study.language, sample).stops, rules)

    if (folder / calibration.FILE).exists():
        calibrated = Calibration.load(folder)
    else:  # fitted by an earlier release
        calibrated = Calibration.on_dev(fitted, stored)
    benchmark = benchmark_named(config.benchmark) if config.benchmark else None
    items = [*stored.train, *stored.dev, *stored.test]
    return Predictor(
        fitted,
        stored.kind,
        stored.labels,
        study.language,
        stored.has_pairs,
        calibrated,
        cutter,
        benchmark.columns if benchmark else config.columns,
        key.task,
        names=Names.read(config.names, stored.labels) if config.names else None,
        labelled=lambda: {digest for inputs, _ in items for digest in fingerprints(inputs)},
    )


def chosen_fit(study: Study, system: str, task: str, seed: int | None) -> FitKey:
    """The fit with this seed, or else the finished one that is best on dev."""
    for what, name, known in (("system", system, study.systems), ("task", task, study.tasks)):
        if name not in known:
            raise UserError(f"The config has no {what} `{name}`. {suggestion(name, known)}")
    if not study.systems[system].has_model:
        raise UserError(f"`{system}` is another tool's predictions, and has no model.")
    able = study.tasks_of(study.systems[system])
    if task not in able:
        raise UserError(f"`{system}` does not do `{task}`, only: {', '.join(able) or 'nothing'}.")
    seeds = study.seeds_of(study.systems[system])
    wanted = [FitKey(system, task, number) for number in seeds if seed in (None, number)]
    states = fit_statuses(study, wanted)
    done = [key for key, status in states.items() if status.state == "done"]
    kept = [key for key in done if study.folder.fit(key).model.exists()]
    if not kept:
        reason = next((s.detail for s in states.values() if s.detail), "`bert-flax run` fits it")
        if done:
            reason = f"its model/ is gone. Remove {study.output / done[0].stage}, and run again"
        elif not wanted:
            reason = f"its seeds are {', '.join(map(str, seeds))}"
        which = "" if seed is None else f" with seed {seed}"
        raise UserError(f"There is no fitted `{system}` for `{task}`{which}: {reason}.")

    for status in states.values():
        if status.state == "damaged":
            log.warning("%s. Another seed is used instead.", status.detail)

    metric = study.tasks[task].kind.headlines[0]
    return max(kept, key=lambda key: dev_score(read_scores(study, key), metric))
