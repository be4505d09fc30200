"""`bert-flax init`, from its flags to the config's text."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pydantic

from bert_flax.corpus.config import task_source
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.load import load_pretrained
from bert_flax.pretraining.recipes import RecipeName
from bert_flax.settings import resolve
from tasks.budget import timing
from tasks.budget.machine import tpu_machine
from tasks.budget.sample import Text
from tasks.budget.workload import Encoder, Workload, task_text
from tasks.datasets.task import SPLITS
from tasks.starter import rules
from tasks.starter.benchmarks import offers
from tasks.starter.choose import Chooser
from tasks.starter.familiarity import Familiarity, measure_familiarity
from tasks.starter.folders import TaskFolder, read_task
from tasks.starter.sections import Section, Situation, public_model
from tasks.starter.survey import Surveyed, survey
from tasks.starter.write import config_text
from tasks.study.config import language_code

log = logging.getLogger(__name__)


def starter_config(
    paths: Sequence[Path],
    language: str,
    flags: Mapping[str, Any],
    folders: Sequence[TaskFolder] = (),
    *,
    hours: float | None = None,
    tpu: str | None = None,
    recipe: RecipeName | Literal["auto"] = "auto",
    output: str | None = None,
) -> str:
    """The config as YAML, with comments. `flags` are settings that every source gets."""
    absent_machine = tpu_machine(tpu) if tpu else None
    output = _run_folder(output, paths, is_rented=bool(tpu))
    language, sources = _surveyed(paths, language, flags, folders)
    found = {folder.name: read_task(folder) for folder in folders}
    tasks = {name: task for name, (_, task) in found.items()}
    sections = {name: section for name, (section, _) in found.items()}
    _check_apart(sources, sections)
    texts = [*(source.text for source in sources), *map(task_text, tasks.values())]
    work = Workload(Text.joined(texts), tasks)
    machine = absent_machine or timing.this_machine()

    familiarity, is_absent = None, False
    may_adapt = recipe in ("auto", "adapt")
    if may_adapt or tasks:
        try:
            familiarity = _load_public_model(work, measure=may_adapt)
        except UserError as error:
            if recipe == "adapt":
                raise
            log.warning("The config leaves out the public model. %s", error)
            is_absent = True

    situation = Situation(language, sources, sections, work, machine, output or f"runs/{language}")
    limit = rules.CPU_HOURS if machine.platform == "cpu" else rules.ACCELERATOR_HOURS
    chooser = Chooser(situation, hours or limit, bool(hours), familiarity)
    decision = chooser.decide(None if recipe == "auto" else recipe)
    if offered := offers(language, "\n".join(work.text.sentences), tasks):
        names = ", ".join(offer.benchmark.name for offer in offered)
        log.info("The config lists this language's benchmarks, commented out: %s", names)
    return config_text(chooser, decision, is_absent, offered)


def _run_folder(output: str | None, texts: Sequence[Path], is_rented: bool) -> str | None:
    """`--output` in full, since a config's relative paths start from wherever it is saved."""
    if is_rented and not (output or "").startswith("gs://"):
        raise UserError(
            "--tpu needs `--output gs://BUCKET/FOLDER`: a TPU's own disk, and any model on it, is "
            "lost when the TPU is pre-empted or deleted."
        )
    if output is None:
        return None
    try:
        folder = resolve(output)
    except ValueError as error:
        raise UserError(f"--output: {error}.") from None
    for text in texts:
        if text in (folder, *folder.parents):
            raise UserError(f"--output: {folder} lies in {text}, and would be read as text too.")
    return str(folder)


def _surveyed(
    paths: Sequence[Path], language: str, flags: Mapping[str, Any], tasks: Sequence[TaskFolder]
) -> tuple[str, list[Surveyed]]:
    taken = [task_source(task.name).lower() for task in tasks]
    try:
        return (code := language_code(language)), survey(paths, code, flags, taken)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        reason = first.get("ctx", {}).get("error", first["msg"])
        raise UserError(f"--{first['loc'][0]}: {reason}.") from None
    except ValueError as error:
        raise UserError(f"--language: {error}.") from None


def _check_apart(sources: Sequence[Surveyed], tasks: Mapping[str, Section]) -> None:
    """Read as raw text, a test file would show the model its labels."""
    read = {str(path) for source in sources for path in Source(**source.settings).files()}
    for name, entry in tasks.items():
        if shared := [entry[split] for split in SPLITS if entry.get(split) in read]:
            raise UserError(
                f"--task {name}: {shared[0]} is among the files of the text too. Keep the raw text "
                "in a folder of its own: the config adds the tasks' training texts by itself."
            )


def _load_public_model(work: Workload, measure: bool) -> Familiarity | None:
    """Add the model to `work`. Its weights are always loaded, to be sure that a run can too."""
    name = public_model()
    log.info("loading %s", name)
    model = load_pretrained(name)
    work.outside[name] = Encoder(model.config, model.tokenizer, model.vocab_size)
    return measure_familiarity(model, work.text.sentences) if measure else None
