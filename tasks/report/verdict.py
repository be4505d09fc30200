"""The opening of a report: which model to use, whether its lead is real, and what would help."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bert_flax.corpus.stored import Corpus
from bert_flax.data.store import count_pieces
from bert_flax.engine.logbook import HELD_OUT, read_rows
from tasks.config import Study
from tasks.report.outcome import Outcome
from tasks.report.parts import Paragraph, Part, Table, Verdict, grouped
from tasks.report.results import mixes_in_linear
from tasks.report.statistics import SIGNIFICANT
from tasks.systems.facts import counted, in_prose

LABELS = "more labels"
TEXT = "more text"
STEPS = "more steps of pre-training"
ADAPTING = "adapting to your text"
REFITTING = "another learning rate or more epochs"

_FEW_ITEMS = 1000
_FEW_WORDS = 100_000_000  # under half of the paper's corpus
_FALL = 0.01  # a held-out loss that loses less than this share has levelled off
# Repeated text is about as good as new up to the first figure, and worth little beyond the second.
_FRESH_PASSES = 4
_STALE_PASSES = 40
_MANY_PIECES = 2  # to a word


class Advice(NamedTuple):
    remedy: str
    reason: str  # a few words, for the verdict
    evidence: str  # the figures behind them


class Evidence(NamedTuple):
    """What the run's corpus and pre-training show, for the advice on every task."""

    corpus_words: int | None = None
    passes: float = 0  # that its BERT has made over the corpus, if it has one
    held_out: Sequence[dict[str, Any]] = ()  # the rows of that one's log
    is_adapted: bool = False


def read_evidence(study: Study) -> Evidence:
    words = Corpus.open(study.folder.corpus).total("train").words if study.corpus else None
    if not study.bert:
        return Evidence(words)
    phases = study.bert.schedule()
    positions = sum((phase.end - phase.start) * phase.batch_size * phase.length for phase in phases)
    passes = positions / count_pieces(study.folder.tokens, "train")
    return Evidence(words, passes, read_rows(study.folder.bert, HELD_OUT), bool(study.bert.init))


def advise(outcome: Outcome, system: str, evidence: Evidence) -> Advice:
    """The first rule of thumb that applies. An ensemble is advised as its best member on dev is."""
    members = outcome.profiles[system].members
    system = next((name for name in outcome.ranked() if name in members), system)
    origin = outcome.profiles[system].origin
    items = f"The task has {counted(len(outcome.task.train), 'training item')}."
    training = on_pretraining(evidence) if origin == "bert" else None

    if outcome.has_collapsed(system) and outcome.profiles[system].is_neural:
        return Advice(REFITTING, "a seed collapsed", "A seed gave every test item the same label.")
    if outcome.mean(system, "dev") == 100:
        return Advice(LABELS, "dev shows no errors", f"It makes no error on dev. {items}")
    if training and evidence.passes < 1:
        return training
    if len(outcome.task.train) < _FEW_ITEMS:
        return Advice(LABELS, f"under {_FEW_ITEMS:,} training items", items)
    if training:
        return training
    words = evidence.corpus_words or _FEW_WORDS
    if origin == "embeddings" and words < _FEW_WORDS:
        return Advice(TEXT, "the corpus is small", f"Its embeddings saw {counted(words, 'word')}.")
    pieces = outcome.rows(system)[0]["details"].get("pieces_per_word", 0)
    if origin == "outside" and pieces >= _MANY_PIECES and not evidence.is_adapted:
        figures = f"It cuts a word into {pieces:.1f} pieces. `bert.recipe: adapt` continues it."
        return Advice(ADAPTING, "its vocabulary fits badly", figures)
    if origin == "none":
        return Advice(LABELS, "it learns from nothing else", f"It is not pre-trained. {items}")
    figures = f"Nothing shows that its pre-training falls short. {items}"
    return Advice(LABELS, "no sign that pre-training falls short", figures)


def on_pretraining(evidence: Evidence) -> Advice | None:
    """Advice from the held-out loss, or None if neither more steps nor more text promises much.

    It goes by the last quarter of the steps at the sequence length that had the most, since losses
    at different lengths are on different examples and cannot be compared.
    """
    by_length = grouped((row["length"], row) for row in evidence.held_out)
    rows = max(by_length.values(), key=lambda rows: rows[-1]["step"] - rows[0]["step"], default=[])
    if len(rows) < 2:
        return None
    last = rows[-1]
    first = [row for row in rows if row["step"] <= (rows[0]["step"] + 3 * last["step"]) / 4][-1]
    passes = evidence.passes
    figures = (
        f"The held-out loss went from {first['mlm_loss']:.2f} to {last['mlm_loss']:.2f} between "
        f"steps {first['step']:,} and {last['step']:,}. Pre-training made about "
        f"{passes:,.{2 if passes < 1 else 1}f} passes over the corpus."
    )
    if passes >= _STALE_PASSES:
        return Advice(TEXT, f"the corpus was read {passes:,.0f} times", figures)
    if last["mlm_loss"] < (1 - _FALL) * first["mlm_loss"]:
        return Advice(STEPS, "the held-out loss was still falling", figures)
    if passes >= _FRESH_PASSES:
        return Advice(TEXT, "the held-out loss has stopped falling", figures)
    return None


_METHOD = (
    "Each task's model is the best on dev. Its lead is on test, over whichever other system does "
    "best there. The advice is a rule of thumb on this run's figures, and has not been tried."
)


class Choice:
    """One task's part of the verdict."""

    def __init__(self, outcome: Outcome, evidence: Evidence) -> None:
        ranked = outcome.ranked()
        profiles = outcome.profiles
        self.outcome = outcome
        self.task = outcome.title
        self.system = ranked[0]
        others = [*ranked[1:], *(system for system in outcome.runs if system not in ranked)]
        self.rival = max(others, key=lambda other: outcome.mean(other, "test"), default=None)

        # The run's own models are those on its BERT or, if there are none, on its embeddings.
        by_origin = grouped((profiles[system].origin, system) for system in ranked)
        ours = by_origin.get("bert") or by_origin.get("embeddings", [])
        # A vote that one of them is part of is no rival to it, nor is its student.
        sources = {s: {s, *profiles[s].members, *profiles[s].teachers} for s in ranked}
        rivals = [system for system in ranked if sources[system].isdisjoint(ours)]
        self.our_model = ours[0] if ours else None
        self.setback = _setback(outcome, ours[0], rivals) if ours and rivals else None
        advised = [self.system, *(ours[:1] if self.setback else ())]
        self.advice = {system: advise(outcome, system, evidence) for system in advised}


def verdict(outcomes: Sequence[Outcome], evidence: Evidence) -> Iterator[Part]:
    """The report's opening, which is empty for a run that has neither scores nor a BERT."""
    choices = [Choice(outcome, evidence) for outcome in outcomes if outcome.ranked()]
    if choices:
        yield Verdict(f"{_what_to_use(choices)} {_leads(choices)} {_remedies(choices)}")
        yield from _members(outcomes)
        yield _table(choices)
        yield Paragraph(_METHOD + _without_public_model(choices))
    elif outcomes:
        yield Verdict("Every row is another tool's predictions, so there is no model to choose.")
    elif evidence.passes:
        text = "No task was evaluated, so this run cannot say whether its model is worth using."
        text += " To find out, add a task and a few systems to the config."
        advice = on_pretraining(evidence)
        if advice:
            text += f" What would most likely improve it is {advice.remedy} ({advice.reason})."
        yield Verdict(text)
        if advice:
            yield Paragraph(advice.evidence)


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


def _what_to_use(choices: Sequence[Choice]) -> str:
    def title(choice: Choice) -> str:
        is_mixed = mixes_in_linear(choice.outcome.rows(choice.system))
        name = choice.outcome.profiles[choice.system].name  # what `predict` takes
        is_plain = name in ("", choice.system) or choice.system.endswith(f"({name})")
        both = choice.system if is_plain else f"{choice.system} ({name})"
        return f"{both} with its linear part" if is_mixed else both

    uses = grouped((title(choice), choice.task) for choice in choices)
    use = _clauses(f"{system} for {in_prose(tasks)}" for system, tasks in uses.items())
    names = list(dict.fromkeys(choice.our_model for choice in choices if choice.our_model))
    ours = f"This run's own model, {names[0]}," if len(names) == 1 else "This run's own model"
    setbacks = grouped((c.setback[0], c.task + c.setback[1]) for c in choices if c.setback)
    if setbacks:
        how = _clauses(f"{verb} on {in_prose(tasks)}" for verb, tasks in sorted(setbacks.items()))
        return f"{ours} {how}; going by dev, use {use}."
    if len(uses) == 1 and all(choice.system == choice.our_model for choice in choices):
        ((system, tasks),) = uses.items()
        return f"Going by dev, use this run's own model, {system}, for {in_prose(tasks)}."
    return f"Going by dev, use {use}."


def _leads(choices: Sequence[Choice]) -> str:
    findings = []
    caveat = ""
    for choice in choices:
        outcome = choice.outcome
        if not choice.rival:
            findings.append(("has no rival", choice.task))
            continue
        pair = (choice.system, choice.rival)
        lead = outcome.mean(choice.system, "test") - outcome.mean(choice.rival, "test")
        is_real = outcome.compared.between(*pair).p < SIGNIFICANT
        networks = (system for system in pair if outcome.profiles[system].is_neural)
        if is_real and any(len(outcome.runs[system]) == 1 for system in networks):
            caveat = ", though one seed cannot show what others would do"
        if round(lead, 2):
            side = "leads" if lead > 0 else "trails"
            noise = "by more than noise" if is_real else "by what may be noise"
            gap = f"{abs(lead):.2f} {'over' if lead > 0 else 'behind'} {choice.rival}"
            findings.append((f"{side} {noise}", f"{choice.task} ({gap})"))
        else:
            findings.append(("is level", f"{choice.task} (with {choice.rival})"))
    leads = _clauses(f"{what} on {in_prose(tasks)}" for what, tasks in grouped(findings).items())
    return f"On test, that choice {leads}{caveat}."


def _remedies(choices: Sequence[Choice]) -> str:
    """The sentence of advice. It names a system only where that is not the task's choice."""
    targets = []
    for choice in choices:
        for system, (remedy, reason, _) in choice.advice.items():
            if system == choice.system:
                targets.append(((remedy, reason), choice.task))
            elif remedy != choice.advice[choice.system].remedy:
                targets.append(((remedy, reason), f"{system} on {choice.task}"))
    groups = grouped(targets)
    parts = (f"{what} for {in_prose(where)} ({why})" for (what, why), where in groups.items())
    return f"The likeliest gain is from {_clauses(parts)}."


def _without_public_model(choices: Sequence[Choice]) -> str:
    """A caveat for tasks without a public model, where our model has beaten only baselines."""
    origins = {c.task: [p.origin for p in c.outcome.profiles.values()] for c in choices}
    tasks = [c.task for c in choices if c.our_model and "outside" not in origins[c.task]]
    if not tasks:
        return ""
    return f" No public model was fitted to {in_prose(tasks)}, so one might do better there."


def _members(outcomes: Sequence[Outcome]) -> Iterator[Table]:
    """What each member of a blend adds, and what one of its seeds costs."""
    rows = []
    for outcome in outcomes:
        titles = {profile.name: title for title, profile in outcome.profiles.items()}
        for system in outcome.runs:
            for name, member in outcome.rows(system)[0]["details"].get("members", {}).items():
                share = f"{member['share']:.0%}" if member["share"] else "left out"
                adds = f"{member['adds']:+.2f}" if "adds" in member else ""
                _, *cost = outcome.profiles[titles[name]].cost.cells()
                rows.append([f"{system} on {outcome.title}", titles[name], share, adds, *cost])
    headers = ["Blend", "Member", "Share", "Adds on dev"]
    headers += ["MB on disk", "Words a second", "Seconds to fit"]
    if rows:
        yield Table(headers, rows, range(2, len(headers)), "member-costs")


def _table(choices: Sequence[Choice]) -> Table:
    rows = [
        [f"{system} on {choice.task}", advice.remedy, advice.evidence]
        for choice in choices
        for system, advice in choice.advice.items()
    ]
    headers = ["Score", "Would raise it", "Evidence"]
    return Table(headers, rows, name="advice", folded="The evidence for that advice")


def _clauses(clauses: Iterable[str]) -> str:
    """Join clauses with a comma before the last too, since each may have an `and` of its own."""
    *others, last = clauses
    return f"{', '.join(others)}, and {last}" if others else last
