"""`bert-flax init`, from its flags to the config's text."""

import io
import logging
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import pydantic
from ruamel.yaml import YAML

from bert_flax.corpus.config import task_source
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.load import load_pretrained
from bert_flax.pretraining.recipes import RecipeName
from bert_flax.settings import resolve
from tasks.config import language_code
from tasks.data.task import SPLITS
from tasks.planning import rules, timing
from tasks.planning.choose import Chooser, Decision, Familiarity, measure_familiarity
from tasks.planning.folders import TaskFolder, read_task
from tasks.planning.machine import tpu_machine
from tasks.planning.plan import duration
from tasks.planning.rules import Choice
from tasks.planning.sections import PUBLIC, STUDENT, Offer, Section, Situation, offers, public_model
from tasks.planning.survey import Surveyed, survey
from tasks.planning.workload import Encoder, Text, Workload, task_text

log = logging.getLogger(__name__)

_ON_ONE_LINE = ("vocab", "fasttext", "flair")
_NO_PAIRS = (
    "Too few documents have several sentences, so BERT is not trained on pairs of sentences. If "
    "the documents were misread, put a blank line between them, and run `init` again."
)
_NO_TASKS = (
    "To compare the model with others, run `init` again with `--task NAME=FOLDER` for each set of "
    "labelled data."
)
_BENCHMARKS = (
    "This language has public benchmarks. They are commented out below, with the systems that they "
    "need: delete those that you do not want, and uncomment the rest. Do so before the first run, "
    "which keeps their dev and test sentences out of the corpus. The time above does not include "
    "them."
)
_UPLOAD = (
    "A rented TPU cannot read this machine's files. Upload the text and the tasks to your bucket, "
    "and give their gs:// paths below. `bert-flax check mine.yaml --tpu TYPE` names any that are "
    "left."
)
_NEXT = (
    "Save this as mine.yaml. `bert-flax run mine.yaml` builds everything, and `bert-flax plan "
    "mine.yaml` estimates each stage's time. docs/config-keys.md explains every key."
)


def config_text(
    chooser: Chooser, decision: Decision, lacks_public_model: bool, offers: Sequence[Offer]
) -> str:
    sections = chooser.situation.sections(decision.choice)
    reasons = [
        *_on_pretraining(chooser, decision, lacks_public_model),
        *_on_systems(chooser, decision.choice, lacks_public_model),
    ]
    if "examples" in sections["bert"]:
        reasons.append(_NO_PAIRS)
    if chooser.situation.machine.is_guessed:
        reasons.append(_UPLOAD)
    if offers:
        reasons.append(_BENCHMARKS)
    lines = [line for reason in (*reasons, _NEXT) for line in _comment(reason)]

    # Lines that only the benchmarks need are written as comments.
    optional = chooser.situation.with_offers(decision.choice, offers) if offers else {}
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


def _on_pretraining(
    chooser: Chooser, decision: Decision, lacks_public_model: bool
) -> Iterator[str]:
    """The comments on the run's time and on the choice of recipe."""
    situation, choice, name = chooser.situation, decision.choice, public_model()
    costs, words = situation.costs(choice), situation.work.text.words
    seconds = sum(cost.seconds for cost in costs.values())
    guess = " That is a guess from the TPU's peak speed." if situation.machine.is_guessed else ""
    yield (
        f"Written by `bert-flax init` for about {int(float(f'{words:.2g}')):,} words. On "
        f"{situation.machine.name} the run takes about {duration(seconds)}, of which pre-training "
        f"takes {duration(costs['bert'].seconds)}.{guess}"
    )
    if lacks_public_model:
        yield f"The public model, {name}, is not cached and could not be downloaded."
    elif known := chooser.familiarity:
        verdict = "knows" if known.knows else "does not know"
        if not known.can_spell:
            yield f"In a sample, {known.unknown:.0%} of the text's pieces are unknown to {name}."
        else:
            yield (
                f"{name} {verdict} this language: on a sample, its masked-LM loss is "
                f"{known.relative_loss:.2f} times that of guessing pieces by their frequency. A "
                f"ratio below {rules.KNOWS_BELOW} counts as knowing."
            )

    model = "is trained from scratch"
    if not choice.hidden:
        layers = situation.work.outside[name].config.layers
        model = f"is adapted from {name}"
        if choice.layers < layers:
            model = f"is adapted from {choice.layers} of the {layers} layers of {name}"
    epochs = float(f"{decision.epochs:.2g}")
    unit = "epoch" if epochs == 1 else "epochs"
    yield f"Your model {model}, {decision.reason}. It is pre-trained for {epochs:g} {unit}."
    if chooser.has_budget and decision.is_text_used_up and seconds < 0.9 * 3600 * chooser.hours:
        yield (
            f"That leaves some of the {chooser.hours:g} hours unused: with more epochs on so "
            "little text, the model would only memorise it. More text would help."
        )


def _on_systems(chooser: Chooser, choice: Choice, lacks_public_model: bool) -> Iterator[str]:
    """The comments on what the model is compared with."""
    situation, name = chooser.situation, public_model()
    left_out = [task for task in situation.tasks if task not in choice.public_tasks]
    if not situation.tasks:
        yield _NO_TASKS
    elif choice.public_tasks:
        unfitted = f" There is no time for it on {', '.join(left_out)}." if left_out else ""
        yield f"For comparison, `{PUBLIC}` fine-tunes {name} with no more pre-training.{unfitted}"
    elif not lacks_public_model:
        yield f"There is no time to also fine-tune {name} itself, for comparison."
    if choice.teacher_words:
        yield (
            f"`{STUDENT}` is a distilled student, fast enough to label large collections of text. "
            "It learns from the labels that its `teacher` gives the corpus. `bert-flax bundle` "
            "packs it for use on other machines."
        )
    if situation.tasks and _is_outmatched(chooser, choice):
        yield (
            f"Your model will probably not beat {name}, which knows the language already and is "
            "larger."
        )
    if situation.tasks and choice.fit_steps:
        yield "`steps` under `systems` shortens fine-tuning to save time. Remove it to fit longer."


def _is_outmatched(chooser: Chooser, choice: Choice) -> bool:
    known = chooser.familiarity
    if not (known and known.knows and known.can_spell):
        return False
    if choice.hidden:
        return choice.hidden < rules.SHAPES[-1].hidden
    return choice.layers < chooser.situation.work.outside[public_model()].config.layers


def _comment(text: str) -> list[str]:
    return textwrap.wrap(
        text, 100, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False
    )


def _flow(value: Any) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = True, sys.maxsize
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump({0: value}, stream)  # in a mapping, so that a lone value ends no document
    return stream.getvalue().strip().removeprefix("{0: ").removesuffix("}")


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
