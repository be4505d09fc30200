"""`bert-flax init`, from its flags to the config's text."""

import dataclasses
import io
import logging
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any, Literal

import jinja2
import pydantic
from ruamel.yaml import YAML

from bert_flax.corpus.config import task_source
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.pretraining.config import RecipeName
from bert_flax.settings import folder_or_hub_name, resolve
from tasks.config import language_code
from tasks.data.task import SPLITS
from tasks.planning import hub_text, machine
from tasks.planning.choose import SHAPES, Chooser, Decision
from tasks.planning.encoders import KNOWS_BELOW, Public, candidates, measured, public_model
from tasks.planning.folders import TaskFolder, read_task
from tasks.planning.plan import duration
from tasks.planning.sections import Offer, Section, Situation, offers
from tasks.planning.survey import Surveyed, survey
from tasks.planning.workload import Encoder, Workload, corpus_text

log = logging.getLogger(__name__)

_CPU_HOURS = 4  # the longest run, if --hours is not given
_ACCELERATOR_HOURS = 48
_LEAST_KEPT = 0.05  # of the text, once the tasks' dev and test items are taken out

_ON_ONE_LINE = ("vocab", "fasttext", "flair")


def starter_config(
    paths: Sequence[Path],
    language: str,
    flags: Mapping[str, Any],
    folders: Sequence[TaskFolder] = (),
    *,
    hours: float | None = None,
    tpu: str | None = None,
    recipe: RecipeName | Literal["auto"] = "auto",
    model: str | None = None,
    output: str | None = None,
) -> str:
    """The config as YAML, with comments. `flags` are settings that every source gets."""
    absent_machine = machine.tpu_machine(tpu) if tpu else None
    output = _run_folder(output, paths, is_rented=bool(tpu))
    language, whole = _surveyed(paths, language, flags, folders)
    sections = {}
    tasks = {}
    for folder in folders:
        sections[folder.name], tasks[folder.name] = read_task(folder)
    _check_apart(whole, sections)
    target = absent_machine or machine.this_machine()
    limit = hours or (_CPU_HOURS if target.platform == "cpu" else _ACCELERATOR_HOURS)
    outside: dict[str, Encoder] = {}

    def situation_with(words: float) -> Situation:
        sources = hub_text.bounded(whole, words)
        raw = [source.text for source in sources]
        text = corpus_text(language, raw, tasks.values(), tasks.values())
        if text.words < _LEAST_KEPT * sum(source.words for source in raw):
            raise UserError(
                "Nearly all of the text is among the items that the tasks are scored on, and those "
                "are kept out of the corpus. Give text that is not labelled, or name no text to "
                "take the hub's."
            )
        work = Workload(text, tasks, outside)
        return Situation(language, sources, sections, work, target, output or f"runs/{language}")

    situation = situation_with(limit * hub_text.WORDS_AN_HOUR)
    is_wanted = recipe in ("auto", "adapt") or tasks
    choices = candidates(language, model and _model_name(model)) if is_wanted else []
    loaded, errors = measured(choices, language, situation.work)
    if choices and not loaded:
        if recipe == "adapt" or model:
            raise errors[-1]
        log.warning("The config leaves out the public model. %s", errors[-1])

    forced = None if recipe == "auto" else recipe
    chooser, decision = _decided(situation, loaded, limit, bool(hours), forced)
    if decision.epochs < 1:  # the hub's text would be downloaded and never read
        fewer = situation_with(decision.epochs * situation.work.text.words)
        if fewer.sources != situation.sources:
            chooser, decision = _decided(fewer, loaded, limit, bool(hours), forced)

    sources = chooser.situation.sources
    download = hub_text.download_bytes(whole, sources)
    if download:
        log.info("The run will download about %.0f MB of text.", download / 1e6)
    offered = offers(language, "\n".join(situation.work.text.sentences), sections)
    if offered:
        names = ", ".join(offer.benchmark.name for offer in offered)
        log.info("The config lists this language's benchmarks, commented out: %s", names)
    # Where no model was looked for, the hub is not asked at all.
    more_text = hub_text.offered_sources(language, sources, limit) if paths and choices else []
    return _config_text(
        chooser, decision, offered, more_text, download=download, choices=choices, loaded=loaded
    )


def _decided(
    situation: Situation,
    loaded: Sequence[Public],
    hours: float,
    has_budget: bool,
    recipe: RecipeName | None,
) -> tuple[Chooser, Decision]:
    """With the best public model that the budget can use."""
    outcomes = []
    for public in loaded or [Public(public_model())]:
        chooser = Chooser(dataclasses.replace(situation, public=public), hours, has_budget)
        decision = chooser.decide(recipe)
        if decision.choice.public_tasks or decision.choice.recipe == "adapt":
            return chooser, decision
        outcomes.append((chooser, decision))
    return outcomes[0]


def _model_name(model: str) -> str:
    try:
        return folder_or_hub_name(model)
    except ValueError as error:
        raise UserError(f"--model: {error}.") from None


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
        code = language_code(language)
        if paths:
            return code, survey(paths, code, flags, taken)
        folders = hub_text.language_text(code)
        return code, survey(list(folders.values()), code, flags, taken, names=list(folders))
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


def _config_text(
    chooser: Chooser,
    decision: Decision,
    offers: Sequence[Offer],
    more_text: Sequence[Section],
    **facts: Any,
) -> str:
    sections = chooser.situation.sections(decision.choice)
    facts |= {"sections": sections, "offers": offers, "more_text": more_text}
    lines = list(_comments(chooser, decision, **facts))

    # What is only offered is written as comments. An entry that is in use stays as it is.
    optional = chooser.situation.with_offers(decision.choice, offers) if offers else {}
    for name, section in optional.items():
        if isinstance(section, dict):
            optional[name] = section | sections.get(name, {})
    corpus = sections["corpus"]
    optional["corpus"] = corpus | {"sources": [*corpus["sources"], *more_text]}
    in_use = {line for name, section in sections.items() for line in _lines(name, section)}
    remarks = {_entry(offer.task, offer.settings): f"  # {offer.description}" for offer in offers}
    for name, section in (sections | optional).items():
        lines += [
            line if not line or line in in_use else f"# {line}{remarks.get(line, '')}"
            for line in _lines(name, section)
        ]
    return "\n".join(lines) + "\n"


def _lines(name: str, section: Any) -> Iterator[str]:
    if isinstance(section, dict):
        yield ""
    if not isinstance(section, dict) or name in _ON_ONE_LINE:
        yield f"{name}: {_flow(section)}"
        return
    yield f"{name}:"
    for key, value in section.items():
        if isinstance(value, list) and isinstance(value[0], dict):
            yield from (f"  {key}:", *(f"    - {_flow(item)}" for item in value))
        else:
            yield _entry(key, value)


def _entry(key: str, value: Any) -> str:
    return f"  {_flow(key)}: {_flow(value)}"


def _comments(chooser: Chooser, decision: Decision, **facts: Any) -> Iterator[str]:
    """The lines at the top of the config. Each paragraph of the template is one comment."""
    situation = chooser.situation
    costs = situation.costs(decision.choice)
    source = resources.files("tasks.planning").joinpath("comments.jinja").read_text("utf-8")
    template = jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined)
    prose = template.render(
        **vars(chooser),
        **decision._asdict(),
        **facts,
        seconds=sum(cost.seconds for cost in costs.values()),
        pretraining_seconds=costs["bert"].seconds if "bert" in costs else 0,
        sizes={name: model.bytes for name, model in situation.work.outside.items()},
        duration=duration,
        public=situation.public.name,
        familiarity=situation.public.familiarity,
        knows_below=KNOWS_BELOW,
        full_width=SHAPES[-1].hidden,
    )
    wrapper = textwrap.TextWrapper(100, "# ", "#   ", break_on_hyphens=False)
    for paragraph in prose.split("\n\n"):
        yield from wrapper.wrap(" ".join(paragraph.split()))


def _flow(value: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = True
    yaml.width = sys.maxsize
    yaml.representer.sort_base_mapping_type_on_output = False
    stream = io.StringIO()
    yaml.dump({0: value}, stream)  # in a mapping, so that a lone value ends no document
    return stream.getvalue().strip().removeprefix("{0: ").removesuffix("}")
