"""The commented config that `init` prints."""

import io
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from ruamel.yaml import YAML

from tasks.budget.plan import duration
from tasks.starter import rules
from tasks.starter.benchmarks import Offer
from tasks.starter.choose import Chooser, Decision
from tasks.starter.rules import Choice
from tasks.starter.sections import PUBLIC, STUDENT, public_model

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
