"""A further round of work on a run: what it keeps, and what it remembers of the round before."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from bert_flax import files
from tasks.config import Study
from tasks.pipeline import migrate
from tasks.pipeline.record_file import StageRecord
from tasks.pipeline.records import Records
from tasks.pipeline.stage import Cost, Stage, with_needs

_SOURCE = re.compile(r"corpus\.sources\.\d+\.")


def kept_corpus(study: Study, stages: Sequence[Stage], named: Collection[str]) -> Stage | None:
    """The corpus as it was built, if a model was pre-trained on it that is not to be redone.

    New text and new labels then leave that model alone, until the user names it or the corpus.
    """
    if "corpus" in named or not study.folder.corpus.exists():
        return None
    records = Records(study.output, needs_inputs=False)
    corpus = next(stage for stage in stages if stage.name == "corpus")
    trained = (stage for stage in stages if stage.cost is Cost.TRAINING)
    model = next(filter(records.present, trained), None)
    record = records.record(corpus)
    if not (model and record and record.outputs) or model.name in named:
        return None
    if _is_read_otherwise(migrate.with_detected(corpus, record), corpus.settings):
        return None
    between = [stage for stage in with_needs([model]) if stage not in with_needs([corpus])]
    if any(map(records.why_changed, between)):
        return None
    return dataclasses.replace(
        corpus,
        settings=record.settings,
        needs=(),
        after=(*corpus.needs, *corpus.after),
        is_unaffected=lambda _: True,
        unseen=lambda: _unseen(study, corpus, model),
    )


def _is_read_otherwise(record: StageRecord, settings: Mapping[str, Any]) -> bool:
    """Whether a setting has changed that does more than add text or take it away."""

    def is_of_other_text(key: str) -> bool:
        if source := _SOURCE.match(key):
            is_of_extent = key.endswith((".path", ".words"))
            return is_of_extent or not record.agrees(f"{source[0]}name", settings)
        return key in ("corpus.task_text", "corpus.remove_overlap")

    return not all(map(is_of_other_text, record.differing(settings)))


def _unseen(study: Study, corpus: Stage, model: Stage) -> str:
    assert study.corpus
    records = Records(study.output)
    sources = enumerate(study.corpus.sources)
    names = {f"corpus.sources.{number}.path": source.name for number, source in sources}
    changes = [
        f"the source `{names[key]}`" for key in records.changed_inputs(corpus) if key in names
    ]
    record = records.record(corpus)
    assert record
    for need in corpus.needs:
        current = records.record(need)
        if current and current.digest != record.needs.get(need.name):
            changes.append(f"the texts of {need.name}")
    if not changes and records.folder_status(corpus).state == "stale":
        changes.append("the corpus")
    if not changes:
        return ""
    return (
        f"{model.name} is kept, and has not seen what has changed in {', '.join(changes)}. To "
        f"build the corpus anew and train on it: `bert-flax run CONFIG {model.name} --force`"
    )


def remember_round(study: Study, pending: Iterable[Stage]) -> None:
    """Keep the test predictions of the fits that are about to be replaced, for the report."""
    for key in (stage.key for stage in pending if stage.key and stage.key.is_whole):
        folder = study.folder.fit(key)
        if folder.scores.exists() and folder.predictions("test").exists():
            files.copy(folder.predictions("test"), study.folder.last_predictions(key))
