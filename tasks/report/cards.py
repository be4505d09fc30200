"""The model cards of a run. Each is made whole, and made again unless the user has edited it."""

import contextlib
import json
import logging
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from bert_flax import files
from bert_flax.corpus.stored import read_stats
from bert_flax.errors import UserError, first_line
from bert_flax.files import Path
from bert_flax.interop import card
from bert_flax.interop.card import UNKNOWN
from bert_flax.pretraining.config import BertConfig
from bert_flax.settings import is_folder
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.config import Study
from tasks.data.catalogue import Benchmark, benchmark_named
from tasks.data.task import Task
from tasks.kinds.kind import Kind, Scores
from tasks.kinds.styles import LOWER_CASE
from tasks.layout import CARD, CARD_RECORD, FitKey
from tasks.report import results
from tasks.report.corpus import credits, sizes_table
from tasks.report.parts import (
    UNSCORED,
    Paragraph,
    Table,
    grouped,
    markdown,
    metric_name,
    spread,
    template,
)
from tasks.report.results import read_scores
from tasks.systems.facts import counted, public_name

log = logging.getLogger(__name__)

VERSION = 1  # of `CARD_RECORD`

_MOST_LABELS = 50
_LINEAR_PART = (
    "A score with a linear part is not this encoder's alone. That part is fitted to each task, "
    "is not in this folder, and is not loaded by transformers."
)

Metrics = dict[tuple[str, str], list[dict[str, Any]]]  # for the hub, by task and split


def export_card(
    study: Study, config: BertConfig, tokenizer: Tokenizer, step: int, fits: Sequence[FitKey] = ()
) -> str:
    """The card of the run's BERT, with the scores of the `fits` that fine-tune it."""
    corpus = ""
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        corpus = markdown([sizes_table(read_stats(study.folder.corpus))])
    base = config.init.model if config.init else None
    settings = study.shared() | config.model_dump(mode="json")
    settings["examples"] = config.layout
    if base:
        settings["init"]["model"] = public_name(base)
    mask = tokenizer.pieces([tokenizer.special.mask])[0]
    scores, metrics = _export_scores(study, fits)
    text = template("export_card.md").render(
        language=study.language,
        model=config.model,
        pieces=tokenizer.size,
        step=step,
        example=json.dumps(f"Your text goes {mask}.", ensure_ascii=False),
        corpus=corpus,
        settings={key: json.dumps(value) for key, value in settings.items()},
        scores=scores,
        license=study.license,
        base=public_name(base),
        benchmark=None,
        credits=_credits(study),
    )
    metadata = _metadata(study, base, "transformers", "fill-mask", [config.model.type])
    return card.model_card(metadata | _index(study, f"bert-{study.language}", metrics), text)


def update_export_card(study: Study, finished: Sequence[FitKey]) -> None:
    """Make the card of the run's export again, with the scores of the finished fits."""
    folder = study.folder
    if not (study.bert and folder.model_card.exists()):
        return
    try:
        read_stats(folder.corpus)
    except (FileNotFoundError, files.Damaged):
        return  # the card is then the only account of the corpus
    fits = [key for key in finished if study.systems[key.system].scores_the_export()]
    config = results.exported_bert(study, study.bert)
    text = export_card(study, config, Tokenizer.open(folder.export), config.steps, fits)
    _replace_unedited(study, folder.model_card, text)


def _export_scores(study: Study, fits: Sequence[FitKey]) -> tuple[str, Metrics]:
    rows = []
    notes = []
    metrics: Metrics = {}
    for (system, task), keys in grouped(((key.system, key.task), key) for key in fits).items():
        seeds = [read_scores(study, key) for key in keys]
        kind = study.tasks[task].kind
        lineage = study.systems[system].lineage()
        fitted = f"{system}, taught by {lineage.teacher}" if lineage.is_taught else system
        if results.mixes_in_linear(seeds):
            fitted += ", with a linear part"
            notes.append(results.linear_note(seeds, kind, system, task) or "")
        metric = kind.headlines[0]
        scores = [seed["test"][metric] for seed in seeds]
        figures = [metric_name(metric), spread(scores), str(len(seeds))]
        rows.append([fitted, _title(study, task), *figures, scores_note(study, keys)])
        about = f"fine-tuned as {fitted}, {counted(len(seeds), 'seed')}"
        mean = _metric(metric, statistics.mean(scores), about)
        metrics.setdefault((task, "test"), []).append(mean)
    table = Table(["Fine-tuned as", "Test set", "Score", "Mean ± deviation", "Seeds", ""], rows)
    paragraphs = map(Paragraph, [_LINEAR_PART, *notes] if notes else [])
    return markdown([table, *paragraphs]) if rows else "Not evaluated.", metrics


def fit_card(
    study: Study,
    key: FitKey,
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
    kind = study.tasks[key.task].kind
    lineage = study.systems[key.system].lineage()
    benchmark = _benchmark(study, key.task)
    labels = list(Task.open(study.folder.task(key.task)).labels)
    if len(labels) > _MOST_LABELS:
        labels[_MOST_LABELS:] = [f"{len(labels) - _MOST_LABELS:,} more"]
    scores, metrics = _fit_scores(study, key, model, variants)
    text = template("fit_card.md").render(
        task=_title(study, key.task),
        language=card.language_name(study.language),
        origin=lineage.card,
        system=key.system,
        kind=kind,
        labels=labels,
        usage=usage,
        scores=scores,
        license=study.license,
        base=public_name(lineage.base_model),
        benchmark=benchmark,
        credits=_credits(study) if _has_read_corpus(study, key) else [],
    )
    metadata = _metadata(study, lineage.base_model, library, _pipeline_tag(kind), tags)
    if benchmark and benchmark.on_hub:
        metadata["datasets"] = [benchmark.on_hub[0]]
    name = f"{key.system}-{study.language}-{key.task}"
    return card.model_card(metadata | _index(study, name, metrics), text)


def update_fit_card(study: Study, key: FitKey) -> None:
    """Write the card of a fit that transformers loads. One that has been deleted stays deleted."""
    left_out = study.systems[key.system].left_out_by_transformers(study.tasks[key.task].kind)
    try:
        if left_out is not None and study.folder.fit(key).model.exists():
            _update_fit_card(study, key, left_out)
    except (FileNotFoundError, UserError) as error:
        # A fit of the first release is done even if some of its model's files are gone.
        log.warning("%s gets no card: %s", key.stage, first_line(error))


def _update_fit_card(study: Study, key: FitKey, left_out: Sequence[str]) -> None:
    folder = study.folder.fit(key)
    path = folder.model / CARD
    record = None
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        record = files.read_json(folder.path / CARD_RECORD, version=VERSION)
    if record and not path.exists():
        return
    task = Task.open(study.folder.task(key.task))
    gives_labels = task.kind.in_transformers != "encoder"
    differs = gives_labels and bool(left_out or task.kind.lost_in_transformers)
    alone = record["encoder_alone"] if record else None
    if differs and not record:  # the scores on dev of what transformers loads
        inputs, gold = zip(*task.dev, strict=True)
        encoder = study.systems[key.system].load_as_transformers(folder.model)
        alone = task.kind.evaluate_export(gold, encoder.predict(inputs))

    length = json.loads((folder.model / "tokenizer_config.json").read_bytes())["model_max_length"]
    usage = template("transformers.md").render(
        key=key,
        kind=task.kind,
        has_pairs=task.has_pairs,
        length=length,
        left_out=left_out,
        recases=LOWER_CASE in task.styles,
    )
    variants = {"Encoder alone": alone} if differs and alone else {}
    model = "Whole model" if differs else "This model"
    text = fit_card(study, key, usage, library="transformers", variants=variants, model=model)
    _replace_unedited(study, path, text)
    if not record:
        files.write_json(folder.path / CARD_RECORD, {"encoder_alone": alone}, version=VERSION)


def _fit_scores(
    study: Study, key: FitKey, model: str, variants: Mapping[str, Scores]
) -> tuple[str, Metrics]:
    kind = study.tasks[key.task].kind
    row = read_scores(study, key)
    forms = [(model, "test", row["test"]), (model, "dev", row["dev"])]
    forms += [(variant, "dev", scores) for variant, scores in variants.items()]
    rows = []
    metrics: Metrics = {}
    for form, split, scores in forms:
        cells = (f"{scores[name]:.2f}" if name in scores else UNSCORED for name in kind.metrics)
        rows.append([form, split, *cells])
        about = form if variants else ""
        known = [_metric(name, scores[name], about) for name in kind.metrics if name in scores]
        metrics.setdefault((key.task, split), []).extend(known)
    headers = ["Model", f"Split of {_title(study, key.task)}", *map(metric_name, kind.metrics)]
    seed = f"The scores are out of 100, and are those of seed {key.seed} alone."
    context = results.context_note([row], kind, key.system, key.task)
    notes = map(Paragraph, filter(None, (seed, context, scores_note(study, [key]))))
    return markdown([Table(headers, rows, range(2, len(headers))), *notes]), metrics


def scores_note(study: Study, seeds: Sequence[FitKey]) -> str:
    """The task's note, with how many test items were trained on and the score without them."""
    task = Task.open(study.folder.task(seeds[0].task))
    note = results.note_on(study, task.name) or ""
    if not task.copies:
        return note
    runs = [results.read_run(study, key) for key in seeds]
    score = results.score_without(task, runs, task.copies)
    return (
        f"{note} The training set also has {len(task.copies):,} of the {len(task.test):,} test "
        f"items. Without them, {metric_name(task.kind.headlines[0])} is {score}."
    ).lstrip()


def _replace_unedited(study: Study, path: Path, text: str) -> None:
    saved = path.read_bytes() if path.exists() else None
    if saved is None or card.is_unedited(saved, text):
        if saved != text.encode():
            files.write(path, text)
    elif study.license != UNKNOWN and f"license: {study.license}".encode() not in saved:
        log.warning("%s has been edited, so put `license: %s` in it.", path, study.license)


def _credits(study: Study) -> list[str]:
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        return credits(read_stats(study.folder.corpus))
    return []


def _has_read_corpus(study: Study, key: FitKey) -> bool:
    fits = map(FitKey.of, study.systems[key.system].needs(key.task))
    return any(fit is None or _has_read_corpus(study, fit) for fit in fits)


def _metadata(
    study: Study, base: str | None, library: str, pipeline: str, tags: Sequence[str]
) -> dict[str, Any]:
    return {
        **card.language_keys(study.language),
        "license": study.license,
        **({"base_model": base} if base and not is_folder(base) else {}),
        "library_name": library,
        "pipeline_tag": pipeline,
        "tags": [*tags, "bert-flax"],
    }


def _index(study: Study, name: str, metrics: Metrics) -> dict[str, Any]:
    """The metadata that has the scores."""
    entries = []
    for (task, split), scores in metrics.items():
        benchmark = _benchmark(study, task)
        # The hub requires a `type`, and links it to the data set of that name.
        source, part = (benchmark and benchmark.on_hub) or ("unknown", task)
        dataset = {"name": _title(study, task), "type": source, "config": part}
        dataset["split"] = "validation" if split == "dev" else split
        pipeline = _pipeline_tag(study.tasks[task].kind)
        entries.append({"task": {"type": pipeline}, "dataset": dataset, "metrics": scores})
    return {"model-index": [{"name": name, "results": entries}]} if entries else {}


def _metric(metric: str, value: float, about: str) -> dict[str, Any]:
    name = f"{metric_name(metric)}: {about}" if about else metric_name(metric)
    return {"type": metric, "name": name, "value": round(value, 2)}


def _pipeline_tag(kind: Kind) -> str:
    return "token-classification" if kind.labels_words else "text-classification"


def _title(study: Study, task: str) -> str:
    return study.tasks[task].benchmark or task


def _benchmark(study: Study, task: str) -> Benchmark | None:
    name = study.tasks[task].benchmark
    return benchmark_named(name) if name else None
