"""A first run on the installed sample, and what to do after any run."""

import contextlib
import json
import logging
import shlex
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.settings import resolve
from bert_flax.vocab import alphabet
from classic_embeddings import extra
from tasks.config import Study
from tasks.data.task import Task
from tasks.inference.bundle import open_bundle
from tasks.pipeline import splits
from tasks.pipeline.bundling import ranked_systems, write_best
from tasks.pipeline.loading import load_study

log = logging.getLogger(__name__)


def next_steps(
    study: Study, results: dict[str, Any] | None, config: str, settings: Sequence[str]
) -> str:
    """The commands are ready to paste. `config` and `settings` are as the user gave them."""

    def command(name: str, *arguments: str) -> str:
        options = ["--set", *settings] if settings else []
        return shlex.join(["bert-flax", name, config, *arguments, *options])

    steps = {}
    if study.folder.report.exists():
        steps["Read the report"] = str(study.folder.report)
    task = results and next((run["task"] for run in results["runs"]), None)
    system = next(iter(ranked_systems(study, task)), None) if task else None
    if task and system:
        splits = Task.open(study.folder.task(task))
        texts = splits.kind.example_texts(splits.has_pairs)
        steps["Try the best model"] = command("predict", system, task, *texts)
        steps["Hand it on"] = command("bundle", "--output", "bundle")
    elif study.folder.model_card.exists():
        fill_mask = ["bert-flax", "fill-mask", str(study.output), "Your own [MASK]."]
        steps["Try the model"] = shlex.join(fill_mask)
    return "\n".join(f"{title + ':':20}{step}" for title, step in steps.items())


_SENTENCE = "Ane Goñi Iruñean bizi da."


def sample_study(output: str) -> Study:
    """Every stage runs, but with one seed, and with less of the slow systems."""
    settings = [
        "seeds=1",
        "systems.bert.tasks=[topic, ner]",
        f"output={json.dumps(output, ensure_ascii=False)}",
    ]
    sample = resolve(str(resources.files("tasks") / "sample"))
    if extra.absent():
        log.warning("Leaving out fastText and Flair. For them, run: %s", extra.INSTALL)
        return load_study(sample / "core.yaml", settings)
    settings += [
        "systems.fasttext.tasks=[topic]",
        "systems.flair.tasks=[pos]",
        "systems.bpemb=null",
    ]
    return load_study(sample / "quickstart.yaml", settings)


@contextlib.contextmanager
def without_advice() -> Iterator[None]:
    """Leave out the warnings about the sample's config, which is not the user's to change."""
    loggers = (alphabet.log, splits.log)
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger in loggers:
            logger.setLevel(logging.NOTSET)


def first_prediction(study: Study) -> str:
    """Bundle each task's best system, and show what they say of a sentence."""
    folder = study.output / "bundle"
    report = f"The report is {study.folder.report}"
    try:
        if not files.files_under(folder):
            write_best(study, folder, int8=False)
        records = open_bundle(folder)([_SENTENCE])
    except UserError as error:  # as without the `serve` extra
        log.warning("There is no bundle to try. %s", error)
        return report
    lines = ["The best system for each task is now in one bundle, which colleagues can run:", ""]
    lines.append(f"  {shlex.join(['bert-flax', 'predict', str(folder), _SENTENCE])}")
    lines += [f"  {record['task'] + ':':11}{_answer(record)}" for record in records]
    return "\n".join([*lines, "", report])


def _answer(record: dict[str, Any]) -> str:
    entities = ", ".join(map("{text} ({type})".format_map, record.get("entities", ())))
    return entities or record.get("label") or " ".join(record["tags"])
