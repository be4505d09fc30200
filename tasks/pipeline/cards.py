"""The model cards of a run. Each is made whole, and made again unless the user has edited it."""

import contextlib
import json
import logging
import os
import statistics
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from bert_flax import files
from bert_flax.corpus.stored import read_stats
from bert_flax.errors import UserError, first_line
from bert_flax.files import Path
from bert_flax.interop import card
from bert_flax.interop.card import NO_SCORES, CardScores
from bert_flax.interop.hub import model_folder
from bert_flax.interop.licenses import UNKNOWN
from bert_flax.interop.shape import read_shape
from bert_flax.pretraining.config import BertConfig
from bert_flax.settings import is_folder
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.config import Study
from tasks.data.task import Task
from tasks.kinds.kind import Kind, Scores
from tasks.kinds.trees import unpacked
from tasks.layout import MODEL, Result
from tasks.pipeline import migrate
from tasks.report import cards
from tasks.report.cards import CardTask, pipeline_tag, task_example
from tasks.report.corpus import sizes_table
from tasks.report.outcomes import (
    base_model,
    copies_note,
    origin_text,
    pretrained_from,
    public_name,
    teacher_name,
)
from tasks.report.pages import markdown
from tasks.report.results import note_on, read_scores
from tasks.systems.encoder import BertSystem

log = logging.getLogger(__name__)

VERSION = 1
CARD = "README.md"
FIT_CARD = f"{MODEL}/{CARD}"  # in a result's folder
# This file, beside model/, records that a card was written, and keeps the scores measured for it.
CARD_RECORD = "card.json"


def export_card(
    study: Study,
    config: BertConfig,
    tokenizer: Tokenizer,
    step: int,
    scores: CardScores = NO_SCORES,
) -> str:
    corpus = "Not recorded.\n"
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        corpus = markdown([sizes_table(read_stats(study.folder.corpus))])
    settings = study.shared() | config.model_dump(mode="json")
    settings["examples"] = config.layout
    if base := pretrained_from(study):
        settings["init"]["model"] = public_name(base)
    text = cards.pretrained_text(study.language, config.model, tokenizer, step, corpus, settings)
    metadata = _metadata(study, base, "fill-mask", [config.model.type])
    return card.model_card(metadata, text, scores, cards.terms(public_name(base)))


def update_export_card(study: Study, finished: Sequence[Result]) -> None:
    """Make the card of the run's export again, with the scores of the finished fits."""
    folder = study.folder
    if not (study.bert and folder.model_card.exists()):
        return
    try:
        read_stats(folder.corpus)
    except (FileNotFoundError, files.Damaged):
        return  # the card is then the only account of the corpus
    fits: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for result in finished:
        if result.task in study.tasks and study.systems[result.system].scores_the_export():
            fits.setdefault(result[:2], []).append(read_scores(study, result.stage))
    rows = [
        (_scored_task(study, seeds), seeds, teacher_name(study.systems[system]))
        for (system, _), seeds in fits.items()
    ]
    scores = cards.pretrained_scores(f"bert-{study.language}", rows)
    config = study.bert
    if config.init:  # a warm start's shape is not in the config
        with model_folder(os.fspath(folder.export), weights=False) as local:
            config = config.model_copy(update={"model": read_shape("export", local).config})
    text = export_card(study, config, Tokenizer.open(folder.export), config.steps, scores)
    _replace_unedited(study, folder.model_card, text)


def fit_card(
    study: Study,
    result: Result,
    usage: str,
    *,
    library: str,
    variants: Mapping[str, Scores] = {},
    model: str = "This model",
    tags: Sequence[str] = (),
) -> str:
    """The README.md for any system's fit. `usage` is Markdown, with its own headings.

    The scores table calls the run's model `model`. `variants` are other forms of it, such as a
    quantised one, with their scores on dev.
    """
    task, base = _task(study, result.task), base_model(study, study.systems[result.system])
    labels = Task.open(study.folder.task(result.task)).labels
    opening = cards.fit_opening(study.language, task, origin_text(study, result), labels)
    metadata = _metadata(study, base, pipeline_tag(task.config.kind), tags, library)
    if task.on_hub:
        metadata["datasets"] = [task.on_hub[0]]
    scores = _fit_scores(study, result, model, variants)
    terms = cards.terms(public_name(base), task)
    return card.model_card(metadata, f"{opening}\n{usage}", scores, terms)


def update_fit_card(study: Study, result: Result) -> None:
    """Write a fine-tuned encoder's card. One that has been deleted stays deleted."""
    system = study.systems[result.system]
    folder = study.folder.result(result.stage)
    if not (isinstance(system, BertSystem) and folder.model.exists()):
        return
    try:
        _update_fit_card(study, result, system)
    except (FileNotFoundError, UserError) as error:
        # A fit of the first release is done even if some of its model's files are gone.
        log.warning("%s gets no card: %s", result.stage, first_line(error))


def _update_fit_card(study: Study, result: Result, system: BertSystem) -> None:
    folder = study.folder.result(result.stage)
    kind = study.tasks[result.task].kind
    warning = _left_out(result, system, kind)
    has_variant = bool(warning) and not kind.marks_spans  # its encoder alone gives no labels
    path, record, is_new = folder.path / FIT_CARD, folder.path / CARD_RECORD, False
    try:
        alone = files.read_json(record, version=VERSION)["encoder_alone"]
    except (FileNotFoundError, files.Damaged):
        alone, is_new = _encoder_alone(study, result, system) if has_variant else None, True
    model = "Whole model" if has_variant else "This model"
    variants = {"Encoder alone": alone} if has_variant else {}

    if is_new or path.exists():
        usage = [warning] if warning else []
        task = Task.open(study.folder.task(result.task))
        reader = json.loads((folder.model / "tokenizer_config.json").read_bytes())
        usage.append(task_example(task.kind, task.has_pairs, reader["model_max_length"]))
        text = fit_card(
            study, result, "\n".join(usage), library="transformers", variants=variants, model=model
        )
        _replace_unedited(study, path, text)
    if is_new:
        files.write_json(record, {"encoder_alone": alone}, version=VERSION)


def _left_out(result: Result, system: BertSystem, kind: Kind) -> str | None:
    """The card's section on what transformers cannot load, if there is any such part."""
    if kind.has_trees:
        return cards.only_tags_in_transformers(result.system, result.task)
    if kind.marks_spans:
        return cards.only_encoder_in_transformers(result.system, result.task)
    parts = ["a CRF"] if system.has_crf(kind) else []
    parts += ["a linear part"] if system.has_linear(kind) else []
    return cards.lost_in_transformers(parts, result.system, result.task) if parts else None


def _replace_unedited(study: Study, path: Path, text: str) -> None:
    saved = path.read_bytes() if path.exists() else None
    is_former = saved and migrate.is_unedited_card(saved.decode(errors="replace"), text)
    if saved is None or card.is_unedited(saved) or is_former:
        if saved != text.encode():
            files.write(path, text)
    elif study.license != UNKNOWN and f"license: {study.license}".encode() not in saved:
        message = "%s has been edited, so put `license: %s` in it."
        log.warning(message, path, study.license)


def _encoder_alone(study: Study, result: Result, system: BertSystem) -> Scores:
    """The scores on dev of what transformers loads."""
    from tasks.systems.fine_tuning import load_exported

    task = Task.open(study.folder.task(result.task))
    inputs, gold = zip(*task.dev, strict=True)
    predicted = load_exported(system, study.folder.result(result.stage).model).predict(inputs)
    if not task.kind.has_trees:
        return task.kind.evaluate(gold, predicted)
    pairs = zip(unpacked(tuple(chain(*gold))), chain(*predicted), strict=True)
    return {"upos": 100 * statistics.fmean(word.upos == tag for word, tag in pairs)}


def _fit_scores(
    study: Study, result: Result, model: str, variants: Mapping[str, Scores]
) -> CardScores:
    name = f"{result.system}-{study.language}-{result.task}"
    row = read_scores(study, result.stage)
    return cards.fit_scores(name, _scored_task(study, [row]), row, model, variants)


def _metadata(
    study: Study, base: str | None, task: str, tags: Sequence[str], library: str = "transformers"
) -> dict[str, Any]:
    return {
        **card.language_keys(study.language),
        "license": study.license,
        **({"base_model": base} if base and not is_folder(base) else {}),
        "library_name": library,
        "pipeline_tag": task,
        "tags": [*tags, "bert-flax"],
    }


def _scored_task(study: Study, seeds: Sequence[Mapping[str, Any]]) -> CardTask:
    task = _task(study, seeds[0]["task"])
    notes = filter(None, (task.note, copies_note(study, seeds)))
    return task._replace(note=" ".join(notes) or None)


def _task(study: Study, name: str) -> CardTask:
    return CardTask(name, study.tasks[name], note_on(study, name))
