"""A first run, on the sample that is installed with the package."""

import contextlib
import json
import logging
import shlex
from collections.abc import Iterator
from importlib import resources
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.settings import resolve
from bert_flax.vocab import alphabet
from classic_embeddings import extra
from tasks.serving.bundle import open_bundle
from tasks.study import splits
from tasks.study.bundling import write_bundle
from tasks.study.config import Study
from tasks.study.loading import load_study
from tasks.study.next_steps import best_to_bundle

log = logging.getLogger(__name__)

_TASK, _SENTENCE = "ner", "Ane Goñi Iruñean bizi da."
# Every system still runs, but the slow ones only on some tasks.
_BRIEF = ("seeds=1",)
_BRIEF_CLASSIC = ("systems.fasttext.tasks=[topic]", "systems.flair.tasks=[pos]")


def sample_study(output: str) -> Study:
    name, settings = "quickstart.yaml", [*_BRIEF, *_BRIEF_CLASSIC]
    if extra.absent():
        name, settings = "core.yaml", [*_BRIEF]
        log.warning("Leaving out fastText and Flair. For them, run: %s", extra.INSTALL)
    config = resolve(str(resources.files("tasks") / "sample" / name))
    return load_study(config, [*settings, f"output={json.dumps(output, ensure_ascii=False)}"])


@contextlib.contextmanager
def without_advice() -> Iterator[None]:
    """Leave out the warnings about the sample's config, which is not the user's to change."""
    for logger in (loggers := (alphabet.log, splits.log)):
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger in loggers:
            logger.setLevel(logging.NOTSET)


def first_prediction(study: Study, results: dict[str, Any]) -> str:
    """Bundle the best model for entities, and show what it finds in a sentence."""
    folder, report = study.output / f"{_TASK}-bundle", f"The report is {study.folder.report}"
    if not (system := best_to_bundle(study, results, _TASK)):
        return report
    try:
        if not files.files_under(folder):
            write_bundle(study, system, _TASK, folder, seed=None, int8=False)
        (record,) = open_bundle(folder)([_SENTENCE])
    except UserError as error:  # as without the `serve` extra
        log.warning("There is no bundle to try. %s", error)
        return report
    found = (f"{one['text']}: {one['type']} ({one['score']:.2f})" for one in record["entities"])
    command = shlex.join(["bert-flax", "predict", str(folder), _SENTENCE])
    return (
        f"A model for entities is now a bundle, which colleagues can run:\n\n"
        f"  {command}\n  {', '.join(found) or 'It finds no entity.'}\n\n{report}"
    )
