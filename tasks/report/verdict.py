"""The opening of a report: which model to use, whether its lead is real, and what would help."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from tasks.report.outcome import Outcome
from tasks.report.parts import Paragraph, Part, Table, Verdict, counted, in_prose, mixes_in_linear
from tasks.report.statistics import SIGNIFICANT

LABELS, TEXT, STEPS = "more labels", "more text", "more steps of pre-training"
ADAPTING, REFITTING = "adapting to your text", "another learning rate or more epochs"

_FEW_ITEMS = 1000
_FEW_WORDS = 100_000_000  # under half of the paper's corpus
_FALL = 0.01  # a held-out loss that loses less than this share has levelled off
# Repeated text is about as good as new up to the first figure, and worth little beyond the second.
_FRESH_PASSES, _STALE_PASSES = 4, 40
_MANY_PIECES = 2  # to a word


class Advice(NamedTuple):
    remedy: str
    reason: str  # a few words, for the verdict
    evidence: str  # the figures behind them


class Pretraining(NamedTuple):
    """How far this run's BERT has got."""

    passes: float  # over the corpus
    held_out: Sequence[dict[str, Any]]  # the rows of its log
    is_adapted: bool = False


class Evidence(NamedTuple):
    """What the run's corpus and pre-training show, for the advice on every task."""

    pretraining: Pretraining | None = None
    corpus_words: int | None = None


def advise(outcome: Outcome, system: str, evidence: Evidence) -> Advice:
    """The first rule of thumb that applies. An ensemble is advised as its best member on dev is."""
    members = outcome.profiles[system].members
    system = next((name for name in outcome.ranked() if name in members), system)
    origin, pretraining = outcome.profiles[system].origin, evidence.pretraining
    items = f"The task has {counted(outcome.train_size, 'training item')}."
    training = on_pretraining(pretraining) if pretraining and origin == "bert" else None

    if outcome.has_collapsed(system) and outcome.profiles[system].is_neural:
        found = "A seed gave every test item the same label."
        return Advice(REFITTING, "a seed collapsed", found)
    if outcome.mean(system, "dev") == 100:
        return Advice(LABELS, "dev shows no errors", f"It makes no error on dev. {items}")
    if training and pretraining and pretraining.passes < 1:
        return training
    if outcome.train_size < _FEW_ITEMS:
        return Advice(LABELS, f"under {_FEW_ITEMS:,} training items", items)
    if training:
        return training
    if origin == "embeddings" and (words := evidence.corpus_words or _FEW_WORDS) < _FEW_WORDS:
        return Advice(TEXT, "the corpus is small", f"Its embeddings saw {counted(words, 'word')}.")
    pieces = outcome.rows(system)[0]["details"].get("pieces_per_word", 0)
    was_tried = pretraining and pretraining.is_adapted
    if origin == "outside" and pieces >= _MANY_PIECES and not was_tried:
        found = f"It cuts a word into {pieces:.1f} pieces. `bert.recipe: adapt` continues it."
        return Advice(ADAPTING, "its vocabulary fits badly", found)
    if origin == "none":
        return Advice(LABELS, "it learns from nothing else", f"It is not pre-trained. {items}")
    found = f"Nothing shows that its pre-training falls short. {items}"
    return Advice(LABELS, "no sign that pre-training falls short", found)


def on_pretraining(pretraining: Pretraining) -> Advice | None:
    """Advice from the held-out loss, or None if neither more steps nor more text promises much."""
    if not (stretch := _last_stretch(pretraining.held_out)):
        return None
    (start, before), (end, after) = ((row["step"], row["mlm_loss"]) for row in stretch)
    passes, is_falling = pretraining.passes, after < (1 - _FALL) * before
    found = (
        f"The held-out loss went from {before:.2f} to {after:.2f} between steps {start:,} and "
        f"{end:,}. Pre-training made about {passes:,.{2 if passes < 1 else 1}f} passes over the "
        "corpus."
    )
    if passes >= _STALE_PASSES:
        return Advice(TEXT, f"the corpus was read {passes:,.0f} times", found)
    if is_falling:
        return Advice(STEPS, "the held-out loss was still falling", found)
    if passes >= _FRESH_PASSES:
        return Advice(TEXT, "the held-out loss has stopped falling", found)
    return None


def _last_stretch(rows: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The held-out measurements at the start and end of the last quarter of pre-training.

    Only the sequence length that had the most steps is used, since losses at different lengths are
    on different examples and cannot be compared.
    """
    groups = ([row for row in rows if row["length"] == one["length"]] for one in rows)
    longest = max(groups, key=lambda group: group[-1]["step"] - group[0]["step"], default=[])
    if len(longest) < 2:
        return None
    mark = (longest[0]["step"] + 3 * longest[-1]["step"]) / 4
    return [row for row in longest if row["step"] <= mark][-1], longest[-1]


T = TypeVar("T")

_METHOD = (
    "Each task's model is the best on dev. Its lead is on test, over whichever other system does "
    "best there. The advice is a rule of thumb on this run's figures, and has not been tried."
)


class Lead(NamedTuple):
    """A system's lead on test. It is negative if the best system on dev is behind there."""

    rival: str
    points: float
    p: float


@dataclasses.dataclass(frozen=True)
class Choice:
    """One task's part of the verdict."""

    outcome: Outcome
    system: str
    lead: Lead | None
    our_model: str | None  # the best on dev of the run's own models
    setback: tuple[str, str] | None  # how that fares against the others, as a verb and a remark
    advice: dict[str, Advice]  # for `system`, and for `our_model` if it is behind

    @property
    def task(self) -> str:
        return self.outcome.title


def verdict(outcomes: Sequence[Outcome], evidence: Evidence) -> Iterator[Part]:
    """The report's opening, which is empty for a run that has neither scores nor a BERT."""
    if choices := [_choose(outcome, evidence) for outcome in outcomes if outcome.ranked()]:
        yield Verdict(f"{_what_to_use(choices)} {_leads(choices)} {_remedies(choices)}")
        yield from (_table(choices), Paragraph(_METHOD + _without_public_model(choices)))
    elif outcomes:
        yield Verdict("Every row is another tool's predictions, so there is no model to choose.")
    elif evidence.pretraining:
        text = "No task was evaluated, so this run cannot say whether its model is worth using."
        text += " To find out, add a task and a few systems to the config."
        if advice := on_pretraining(evidence.pretraining):
            text += f" What would most likely improve it is {advice.remedy} ({advice.reason})."
        yield Verdict(text)
        if advice:
            yield Paragraph(advice.evidence)


def _choose(outcome: Outcome, evidence: Evidence) -> Choice:
    ranked = outcome.ranked()
    best, ours = ranked[0], _our_models(outcome)
    # A vote that one of our models is part of is no rival to it, nor is its student.
    sources = {s: {s, *one.members, *one.teachers} for s, one in outcome.profiles.items()}
    rivals = [system for system in ranked if sources[system].isdisjoint(ours)]
    our_model = ours[0] if ours else None
    setback = _setback(outcome, our_model, rivals) if our_model and rivals else None
    advised = (best, our_model) if our_model and setback else (best,)
    advice = {system: advise(outcome, system, evidence) for system in advised}
    others = [*ranked[1:], *(system for system in outcome.runs if system not in ranked)]
    return Choice(outcome, best, _lead(outcome, best, others), our_model, setback, advice)


def _our_models(outcome: Outcome) -> list[str]:
    """The systems on this run's BERT or, if there are none, on its embeddings."""
    ranked = outcome.ranked()
    bert, embeddings = (
        [system for system in ranked if outcome.profiles[system].origin == origin]
        for origin in ("bert", "embeddings")
    )
    return bert or embeddings


def _setback(outcome: Outcome, system: str, rivals: Sequence[str]) -> tuple[str, str] | None:
    """How the run's own model fares if it does not beat its rivals, as a verb and a remark."""
    dev, test = (
        outcome.mean(system, split) - max(outcome.mean(rival, split) for rival in rivals)
        for split in ("dev", "test")
    )
    if min(dev, test) < 0:
        return "loses", "" if max(dev, test) < 0 else f" (on {'dev' if dev < 0 else 'test'} only)"
    if dev == 0:
        return "only ties", " (on dev)" if test else ""
    return None


def _lead(outcome: Outcome, system: str, others: Sequence[str]) -> Lead | None:
    if not others:
        return None
    rival = max(others, key=lambda other: outcome.mean(other, "test"))
    (p,) = (pair.p for pair in outcome.compared[1] if {pair.better, pair.worse} == {system, rival})
    return Lead(rival, outcome.mean(system, "test") - outcome.mean(rival, "test"), p)


def _what_to_use(choices: Sequence[Choice]) -> str:
    def title(choice: Choice) -> str:
        is_mixed = mixes_in_linear(choice.outcome.rows(choice.system))
        name = choice.outcome.profiles[choice.system].name  # what `predict` takes
        is_plain = name in ("", choice.system) or choice.system.endswith(f"({name})")
        both = choice.system if is_plain else f"{choice.system} ({name})"
        return f"{both} with its linear part" if is_mixed else both

    uses = _grouped((title(choice), choice.task) for choice in choices)
    use = _clauses(f"{system} for {in_prose(tasks)}" for system, tasks in uses.items())
    names = list(dict.fromkeys(choice.our_model for choice in choices if choice.our_model))
    ours = f"This run's own model, {names[0]}," if len(names) == 1 else "This run's own model"
    setbacks = _grouped((c.setback[0], c.task + c.setback[1]) for c in choices if c.setback)
    if setbacks:
        how = _clauses(f"{verb} on {in_prose(tasks)}" for verb, tasks in sorted(setbacks.items()))
        return f"{ours} {how}; going by dev, use {use}."
    if len(uses) == 1 and all(choice.system == choice.our_model for choice in choices):
        ((system, tasks),) = uses.items()
        return f"Going by dev, use this run's own model, {system}, for {in_prose(tasks)}."
    return f"Going by dev, use {use}."


def _leads(choices: Sequence[Choice]) -> str:
    def finding(choice: Choice) -> tuple[str, str]:
        if not (lead := choice.lead):
            return "has no rival", choice.task
        if not round(lead.points, 2):
            return "is level", f"{choice.task} (with {lead.rival})"
        side = "leads" if lead.points > 0 else "trails"
        noise = "by more than noise" if lead.p < SIGNIFICANT else "by what may be noise"
        gap = f"{abs(lead.points):.2f} {'over' if lead.points > 0 else 'behind'} {lead.rival}"
        return f"{side} {noise}", f"{choice.task} ({gap})"

    def rests_on_one_seed(choice: Choice) -> bool:
        if not (choice.lead and choice.lead.p < SIGNIFICANT):
            return False
        runs, profiles = choice.outcome.runs, choice.outcome.profiles
        pair = (choice.system, choice.lead.rival)
        return any(len(runs[system]) == 1 and profiles[system].is_neural for system in pair)

    findings = _grouped(map(finding, choices))
    found = _clauses(f"{what} on {in_prose(tasks)}" for what, tasks in findings.items())
    caveat = ", though one seed cannot show what others would do"
    return f"On test, that choice {found}{caveat if any(map(rests_on_one_seed, choices)) else ''}."


def _remedies(choices: Sequence[Choice]) -> str:
    """The sentence of advice. It names a system only where that is not the task's choice."""

    def targets(choice: Choice) -> Iterator[tuple[tuple[str, str], str]]:
        first = choice.advice[choice.system]
        yield (first.remedy, first.reason), choice.task
        for system, advice in choice.advice.items():
            if advice.remedy != first.remedy:
                yield (advice.remedy, advice.reason), f"{system} on {choice.task}"

    groups = _grouped(target for choice in choices for target in targets(choice))
    parts = (f"{what} for {in_prose(where)} ({why})" for (what, why), where in groups.items())
    return f"The likeliest gain is from {_clauses(parts)}."


def _without_public_model(choices: Sequence[Choice]) -> str:
    """A caveat for tasks without a public model, where our model has beaten only baselines."""
    tasks = [
        choice.task
        for choice in choices
        if choice.our_model
        and all(one.origin != "outside" for one in choice.outcome.profiles.values())
    ]
    if not tasks:
        return ""
    return f" No public model was fitted to {in_prose(tasks)}, so one might do better there."


def _table(choices: Sequence[Choice]) -> Table:
    rows = [
        [f"{system} on {choice.task}", advice.remedy, advice.evidence]
        for choice in choices
        for system, advice in choice.advice.items()
    ]
    headers = ["Score", "Would raise it", "Evidence"]
    return Table(headers, rows, name="advice", folded="The evidence for that advice")


def _grouped(pairs: Iterable[tuple[T, str]]) -> dict[T, list[str]]:
    groups: dict[T, list[str]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _clauses(clauses: Iterable[str]) -> str:
    """Join clauses with a comma before the last too, since each may have an `and` of its own."""
    *others, last = clauses
    return f"{', '.join(others)}, and {last}" if others else last
