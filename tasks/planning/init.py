"""`bert-flax init`, from its flags to the config's text."""

import contextlib
import io
import logging
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any, Literal

import jax
import jinja2
import numpy as np
import optax
import pydantic
from jaxtyping import Array
from ruamel.yaml import YAML

from bert_flax.corpus.config import task_source
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.weights import Pretrained, load_pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import PreTraining
from bert_flax.pretraining.config import RecipeName
from bert_flax.settings import resolve
from tasks.config import language_code
from tasks.data.task import SPLITS
from tasks.planning import machine
from tasks.planning.choose import KNOWS_BELOW, SHAPES, Chooser, Decision, Familiarity
from tasks.planning.folders import TaskFolder, read_task
from tasks.planning.plan import duration
from tasks.planning.sections import LARGER, Offer, Section, Situation, offers, public_model
from tasks.planning.survey import Surveyed, Text, survey
from tasks.planning.workload import Encoder, Workload, task_text

log = logging.getLogger(__name__)

_CPU_HOURS = 4  # the longest run, if --hours is not given
_ACCELERATOR_HOURS = 48
# The sample on which the public model is measured.
_ROWS = 24
_ROWS_AT_ONCE = 8
_LENGTH = 64
_MASK_EVERY = 7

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
    output: str | None = None,
) -> str:
    """The config as YAML, with comments. `flags` are settings that every source gets."""
    absent_machine = machine.tpu_machine(tpu) if tpu else None
    output = _run_folder(output, paths, is_rented=bool(tpu))
    language, sources = _surveyed(paths, language, flags, folders)
    sections = {}
    tasks = {}
    for folder in folders:
        sections[folder.name], tasks[folder.name] = read_task(folder)
    _check_apart(sources, sections)
    texts = [*(source.text for source in sources), *map(task_text, tasks.values())]
    work = Workload(Text.joined(texts), tasks)
    target = absent_machine or machine.this_machine()

    familiarity = None
    lacks_public_model = False
    may_adapt = recipe in ("auto", "adapt")
    if may_adapt or tasks:
        try:
            familiarity = _load_public_model(work, measure=may_adapt)
        except UserError as error:
            if recipe == "adapt":
                raise
            log.warning("The config leaves out the public model. %s", error)
            lacks_public_model = True

    situation = Situation(language, sources, sections, work, target, output or f"runs/{language}")
    limit = _CPU_HOURS if target.platform == "cpu" else _ACCELERATOR_HOURS
    chooser = Chooser(situation, hours or limit, bool(hours), familiarity)
    decision = chooser.decide(None if recipe == "auto" else recipe)
    offered = offers(language, "\n".join(work.text.sentences), tasks)
    if offered:
        names = ", ".join(offer.benchmark.name for offer in offered)
        log.info("The config lists this language's benchmarks, commented out: %s", names)
    return _config_text(chooser, decision, lacks_public_model, offered)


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
        return code, survey(paths, code, flags, taken)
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
    familiarity = measure_familiarity(model, work.text.sentences) if measure else None
    if familiarity and familiarity.knows and work.tasks and name in LARGER:
        with contextlib.suppress(UserError):  # its weights are left for the run to download
            work.outside_model(LARGER[name])
    return familiarity


def measure_familiarity(model: Pretrained, sentences: Sequence[str]) -> Familiarity:
    special = model.tokenizer.special
    length = min(_LENGTH, model.config.positions)
    pieces = np.array([piece for ids in model.tokenizer.encode(sentences) for piece in ids], int)
    # Stretches of text from all over the sample.
    starts = np.linspace(0, len(pieces), _ROWS, endpoint=False, dtype=int)
    rows = pieces.take(starts[:, None] + np.arange(length), mode="wrap")
    rows[:, 0] = special.cls
    rows[:, -1] = special.sep
    positions = np.arange(_MASK_EVERY // 2, length - 1, _MASK_EVERY)
    targets = rows[:, positions]
    rows[:, positions] = special.mask
    network = PreTraining(model.config, Compute(), model.vocab_size)

    @jax.jit
    def losses(params: Params, ids: Array, targets: Array) -> Array:
        masks = np.tile(positions, (len(ids), 1))
        logits, _ = network.apply({"params": params}, ids, 0 * ids, ids >= 0, masks)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)

    params = jax.device_put(model.params)
    parts = np.arange(_ROWS).reshape(-1, _ROWS_AT_ONCE)
    masked = np.concatenate([losses(params, rows[part], targets[part]) for part in parts])

    # Witten-Bell smoothing, with the piece itself left out of its count.
    counts = np.bincount(pieces)
    distinct = np.count_nonzero(counts)
    shares = (counts[targets] - 1 + distinct / model.vocab_size) / (len(pieces) - 1 + distinct)
    is_spelt = targets != special.unk
    relative = masked[is_spelt].sum() / -np.log(shares[is_spelt]).sum() if is_spelt.any() else 1
    return Familiarity(float(relative), float(np.mean(pieces == special.unk)))


def _config_text(
    chooser: Chooser, decision: Decision, lacks_public_model: bool, offers: Sequence[Offer]
) -> str:
    sections = chooser.situation.sections(decision.choice)
    facts = {"sections": sections, "lacks_public_model": lacks_public_model, "offers": offers}
    lines = list(_comments(chooser, decision, **facts))

    # Lines that only the benchmarks need are written as comments.
    optional = chooser.situation.with_offers(decision.choice, offers) if offers else {}
    in_use = {line for name, section in sections.items() for line in _lines(name, section)}
    remarks = {_entry(offer.task, offer.settings): f"  # {offer.description}" for offer in offers}
    for name, section in (sections | optional).items():
        if isinstance(section, dict):  # an entry that is in use stays as it is
            section = section | sections.get(name, {})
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
        public=public_model(),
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
