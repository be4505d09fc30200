"""The opening of a report: which model to use, whether its lead is real, and what would help."""

from collections.abc import Iterator, Sequence

from tasks.report.advice import Evidence, advise, on_pretraining
from tasks.report.outcome import Outcome
from tasks.report.parts import Paragraph, Part, Table, grouped, metric_name
from tasks.report.results import mixes_in_linear
from tasks.report.statistics import SIGNIFICANT
from tasks.report.summary import task_notes
from tasks.systems.facts import in_prose

_HEADERS = ["Task", "Use", "Test score", "Lead", "More than noise", "MB", "Words a second"]
_METHOD = (
    "Each task's system is the best on dev. Its lead is on test, over whichever other system does "
    "best there. The advice is a rule of thumb, and has not been tried."
)
_ONE_SEED = "* For these test items. One seed of a network cannot show what others would do."
# A class is named if its F1 is lower than this, and it has so many test items.
_WEAK_F1 = 20
_FEWEST_IN_CLASS = 5
_CLASSES_NAMED = 3


def verdict(outcomes: Sequence[Outcome], evidence: Evidence) -> Table | Paragraph | None:
    """None for a run that has neither scores nor a BERT."""
    chosen = [outcome for outcome in outcomes if outcome.ranked()]
    if chosen:
        rows = [_row(outcome, evidence) for outcome in chosen]
        notes = [*_setbacks(chosen), *_weak_classes(chosen), *_without_public_model(chosen)]
        notes += task_notes(chosen)
        if any(row[4].endswith("*") for row in rows):
            notes.append(_ONE_SEED)
        headers = [*_HEADERS, "Would raise it"]
        return Table(headers, rows, range(5, 7), "verdict", notes=[*notes, _METHOD])
    if outcomes:
        return Paragraph("Every row is another tool's predictions, so there is no model to choose.")
    if not evidence.passes:
        return None
    text = "No task was evaluated, so this run cannot say whether its model is worth using."
    text += " To find out, add a task and a few systems to the config."
    advice = on_pretraining(evidence)
    if advice:
        text += f" What would most likely improve it is {advice.remedy}. {advice.evidence}"
    return Paragraph(text)


def _row(outcome: Outcome, evidence: Evidence) -> list[str]:
    system = outcome.ranked()[0]
    score = f"{outcome.mean(system, 'test'):.2f} {metric_name(outcome.metric)}"
    _, megabytes, speed, _ = outcome.profiles[system].cost.cells()
    remedy = advise(outcome, system, evidence).remedy
    lead = _lead(outcome, system)
    return [outcome.title, _title(outcome, system), score, *lead, megabytes, speed, remedy]


def _title(outcome: Outcome, system: str) -> str:
    name = outcome.profiles[system].name  # what `predict` takes
    if name not in ("", system) and not system.endswith(f"({name})"):
        name = f"{system} ({name})"
    else:
        name = system
    return f"{name} with its linear part" if mixes_in_linear(outcome.rows(system)) else name


def _lead(outcome: Outcome, system: str) -> tuple[str, str]:
    """The lead over the best other system on test, and whether that is more than noise."""
    rival = max(_rivals(outcome, system), key=lambda other: outcome.mean(other, "test"), default="")
    if not rival:
        return "no rival", ""
    lead = outcome.mean(system, "test") - outcome.mean(rival, "test")
    if not round(lead, 2):
        return f"level with {rival}", "no"
    gap = f"{abs(lead):.2f} {'over' if lead > 0 else 'behind'} {rival}"
    if outcome.compared.between(system, rival).p >= SIGNIFICANT:
        return gap, "no"
    profiles = outcome.profiles
    parts = {system, rival, *profiles[system].members, *profiles[rival].members}
    networks = (name for name in outcome.runs if name in parts and profiles[name].is_neural)
    return gap, "yes*" if any(len(outcome.runs[name]) == 1 for name in networks) else "yes"


def _rivals(outcome: Outcome, system: str) -> Iterator[str]:
    """A blend that has the system in it is no rival, unless it does better."""
    for other in dict.fromkeys([*outcome.ranked(), *outcome.runs]):
        is_better = outcome.mean(other, "test") > outcome.mean(system, "test")
        if other != system and (is_better or system not in outcome.profiles[other].members):
            yield other


def _own_model(outcome: Outcome) -> str | None:
    """The best of the systems on the run's BERT or, if there are none, on its embeddings."""
    by_origin = grouped((outcome.profiles[system].origin, system) for system in outcome.ranked())
    return next(iter(by_origin.get("bert") or by_origin.get("embeddings", [])), None)


def _setbacks(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Where the run's own model does not beat a system that owes it nothing."""
    setbacks = []
    for outcome in outcomes:
        own = _own_model(outcome)
        if not own:
            continue
        profiles = outcome.profiles
        ours = {system for system in profiles if profiles[system].origin == profiles[own].origin}
        sources = {s: {s, *profiles[s].members, *profiles[s].teachers} for s in outcome.ranked()}
        rivals = [system for system in sources if sources[system].isdisjoint(ours)]
        leads = {
            split: outcome.mean(own, split) - max(outcome.mean(rival, split) for rival in rivals)
            for split in (("dev", "test") if rivals else ())
        }
        lost = [split for split, lead in leads.items() if lead < 0]
        if lost:
            remark = f" (on {lost[0]} only)" if len(lost) == 1 else ""
            setbacks.append(((own, "loses"), outcome.title + remark))
        elif leads.get("dev") == 0:
            remark = " (on dev)" if leads["test"] else ""
            setbacks.append(((own, "only ties"), outcome.title + remark))
    for (own, verb), tasks in grouped(setbacks).items():
        yield f"Alone, this run's own model, {own}, {verb} on {in_prose(tasks)}."


def _weak_classes(outcomes: Sequence[Outcome]) -> Iterator[str]:
    for outcome in outcomes:
        system = outcome.ranked()[0]
        classes = outcome.f1_by_class(system) if outcome.kind.has_classes else {}
        weak = [
            f"{label} (F1 {f1:.1f}, with {count:,} in test)"
            for label, (count, f1) in classes.items()
            if f1 < _WEAK_F1 and count >= _FEWEST_IN_CLASS
        ]
        if len(weak) > _CLASSES_NAMED:
            weak[_CLASSES_NAMED:] = [f"{len(weak) - _CLASSES_NAMED:,} more"]
        if weak:
            yield f"On {outcome.title}, {system} fails on {in_prose(weak)}."


def _without_public_model(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """A caveat for the tasks on which the run's own model has met only baselines."""
    tasks = [
        outcome.title
        for outcome in outcomes
        if _own_model(outcome) and all(p.origin != "outside" for p in outcome.profiles.values())
    ]
    if tasks:
        yield f"No public model was fitted to {in_prose(tasks)}, so one might do better there."


def reasons(outcomes: Sequence[Outcome], evidence: Evidence) -> Iterator[Part]:
    """The tables under the verdict: the evidence for its advice, and the members of its blends."""
    advice = [
        [f"{system} on {outcome.title}", *advise(outcome, system, evidence)]
        for outcome in outcomes
        for system in dict.fromkeys([*outcome.ranked()[:1], _own_model(outcome)])
        if system
    ]
    if advice:
        headers = ["Score", "Would raise it", "Evidence"]
        yield Table(headers, advice, name="advice", folded="The evidence for that advice")
    members = [row for outcome in outcomes for row in _members(outcome)]
    if members:
        headers = ["Blend", "Member", "Share", "Adds on dev", "Seeds"]
        headers += ["MB on disk", "Words a second", "Seconds to fit"]
        yield Table(
            headers,
            members,
            range(2, len(headers)),
            "member-costs",
            folded="What each member of a blend adds, and what each of its seeds costs",
        )


def _members(outcome: Outcome) -> Iterator[list[str]]:
    """With folds, what a member adds is its mean over them."""
    titles = {profile.name: title for title, profile in outcome.profiles.items()}
    for system in outcome.runs:
        row = outcome.rows(system)[0]
        for name, member in row["details"].get("members", {}).items():
            share = f"{member['share']:.0%}" if member["share"] else "left out"
            fits = [fit["details"]["members"][name] for fit in row.get("folds") or [row]]
            gains = [fit["adds"] for fit in fits if "adds" in fit]
            adds = f"{sum(gains) / len(fits):+.2f}" if gains else ""
            seeds = str(len(outcome.runs[titles[name]]))
            _, *cost = outcome.profiles[titles[name]].cost.cells()
            yield [f"{system} on {outcome.title}", titles[name], share, adds, seeds, *cost]
