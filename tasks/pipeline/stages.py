"""All the stages of a config, in order, and the state that each is in."""

import logging

from bert_flax.progress import NOTICE
from tasks.config import Study
from tasks.layout import MoreResult, Result
from tasks.pipeline import fits as evaluation
from tasks.pipeline.corpus import corpus_stage, overlap_stage
from tasks.pipeline.embeddings import embedding_stages
from tasks.pipeline.kept import kept_notice
from tasks.pipeline.lock import is_locked
from tasks.pipeline.pretraining import pretraining_stages
from tasks.pipeline.records import Records
from tasks.pipeline.report import report_stage
from tasks.pipeline.schedule import Executor
from tasks.pipeline.splits import Splits
from tasks.pipeline.stage import Stage, with_needs

log = logging.getLogger(__name__)


def all_stages(
    study: Study, until: int | None = None, executor: Executor | None = None
) -> list[Stage]:
    splits = Splits(study)
    earlier = list(splits.stages.values())
    tasks = {name: splits.held_out_stages(name) for name in study.tasks}
    if study.corpus:
        corpus = corpus_stage(study, study.corpus, tasks, executor)
        earlier.append(corpus)
        if tasks:
            earlier.append(overlap_stage(study, study.corpus, corpus, tasks, executor))
        vectors = embedding_stages(study, corpus)
        known = {stage.name: stage for stage in (corpus, *vectors)}
        earlier = with_needs([*earlier, *pretraining_stages(study, until, known), *vectors])
    results = evaluation.result_stages(study, splits, {stage.name: stage for stage in earlier})
    fits = [one for one in results if (fit := Result.of(one.name)) and fit.task in study.tasks]
    experiments = [one for one in results if is_result(one) and one not in fits]
    report = [report_stage(study, earlier, fits, experiments)] if study.corpus or fits else []
    return [*earlier, *results, *report]


def study_status(study: Study) -> list[tuple[str, str, str]]:
    """Each stage's name, state and detail."""
    if notice := kept_notice(study):
        log.log(NOTICE, "%s", notice)
    records, running = Records(study.output), is_locked(study.output)
    return [
        (stage.name, "running" if running and records.is_begun(stage) else state, detail)
        for stage, (state, detail, _) in records.survey(all_stages(study)).items()
    ]


def is_result(stage: Stage) -> bool:
    return bool(Result.of(stage.name) or MoreResult.of(stage.name))
