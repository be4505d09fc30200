"""The comparison of the systems on one task: the paper's Tables 2 to 5, with their uncertainty."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tasks.kinds.example import Example, Labels
from tasks.kinds.trees import Annotation, unpacked
from tasks.report import outcome as costs
from tasks.report import statistics as bootstrap
from tasks.report import summary
from tasks.report.breakdowns import breakdowns
from tasks.report.outcome import Outcome, over_seeds
from tasks.report.parts import (
    COLLAPSED,
    UNSCORED,
    Heading,
    Paragraph,
    Part,
    Table,
    in_prose,
    linear_note,
    marks,
    metric_name,
    spread,
    with_legend,
)
from tasks.report.plots import curve_plot
from tasks.report.statistics import Compared, Estimate, compare, halvings, next_doubling

T = TypeVar("T")

_ITEMS, _LONGEST_CELL = 6, 240
_SHORT_SENTENCE, _WORDS_OF_A_SENTENCE = 15, 3


def disagreements(outcome: Outcome, first: str, second: str) -> Table:
    """A few of the test items on which the first seeds of two systems differ."""
    answers = (outcome.runs[system][0].predicted for system in (first, second))
    differing = [item for item in zip(outcome.test, *answers, strict=True) if item[1] != item[2]]
    if outcome.kind.has_trees:
        short = [item for item in differing if len(item[0].inputs) <= _SHORT_SENTENCE]
        rows = [row for item in _evenly(short or differing, _ITEMS) for row in _by_word(*item)]
        headers = ["Text", "Word", "Gold", first, second]
    else:
        rows = [outcome.kind.show(*item) for item in _evenly(differing, _ITEMS)]
        headers = ["Text", "Gold", first, second]
    rows = [list(map(_shortened, row)) for row in rows]
    return Table(headers, rows, name=f"{outcome.name}-disagreements")


def _evenly(items: Sequence[T], count: int) -> Sequence[T]:
    """Up to `count` items, evenly spaced so that the sample favours neither system."""
    return items[:: max(1, len(items) // count)][:count]


def _by_word(example: Example, one: Labels, other: Labels) -> Iterator[list[str]]:
    """A row for each of a few words, with only the fields on which the two differ."""
    parses, text = list(map(unpacked, (example.labels, one, other))), " ".join(example.inputs)
    places = [place for place in range(len(one)) if one[place] != other[place]]
    for place in _evenly(places, _WORDS_OF_A_SENTENCE):
        fields = [_fields(parse[place], example.inputs) for parse in parses]
        disputed = [
            key for key in fields[1] | fields[2] if fields[1].get(key) != fields[2].get(key)
        ]
        cells = ("; ".join(side.get(key, f"no {key}") for key in disputed) for side in fields)
        yield [text, example.inputs[place], *cells]
        text = ""


def _fields(word: Annotation, words: Sequence[str]) -> dict[str, str]:
    """A word's annotation in readable parts: `NOUN`, `lemma etxe`, `nsubj of da`, `Case=Abs`."""
    arc = word.relation
    if word.head:
        head = words[word.head - 1]
        arc += f" of {head}" if words.count(head) == 1 else f" of {head} (word {word.head})"
    features = {one.partition("=")[0]: one for one in word.feats.split("|") if "=" in one}
    return {"tag": word.upos, "lemma": f"lemma {word.lemma}", "arc": arc} | features


def _shortened(text: str) -> str:
    return f"{text[:_LONGEST_CELL]}…" if len(text) > _LONGEST_CELL else text


# A task's learning curve, and what it says of annotating more.


def learning_curve(outcome: Outcome) -> Iterator[Part]:
    """The section on a task's learning curve, which is empty without `train_sizes`."""
    if not (outcome.curve and (ranked := outcome.ranked())):
        return
    compared = {
        system: _across_sizes(outcome, system) for system in outcome.runs if system in ranked
    }
    curves = {
        system: {int(size): estimate for size, estimate in estimates.items()}
        for system, (estimates, _) in compared.items()
    }
    metric = metric_name(outcome.metric)
    rows = [
        [
            f"{system} †" if _has_collapsed(outcome, system, [size]) else system,
            f"{size:,}",
            *(f"{score:.2f}" for score in estimate),
        ]
        for system, points in curves.items()
        for size, estimate in points.items()
    ]
    headers = ["System", f"Training {outcome.unit}s", metric, "95% from", "95% to"]
    caption = (
        f"Test {metric} on {outcome.title} by the size of the training set, as means over seeds. "
        "The intervals cover the test items and the seeds, but not the choice of each subset."
    )
    if outcome.borrowed:
        caption += f" Each size also has {outcome.borrowed:,} {outcome.unit}s from further files."
    has_collapsed = any(_has_collapsed(outcome, system, list(outcome.curve)) for system in curves)
    notes = [COLLAPSED] if has_collapsed else []
    yield Heading("Learning curve", 3)
    yield Paragraph(_how_much_more(outcome, ranked[0], compared[ranked[0]]))
    yield curve_plot(outcome.name, outcome.title, metric, outcome.unit, curves)
    yield Table(headers, rows, range(1, 5), f"{outcome.name}-curve", caption=caption, notes=notes)


def _across_sizes(outcome: Outcome, system: str) -> Compared:
    """Compare one system's scores at each training size, as if the sizes were systems.

    The largest size keeps the interval that the other tables give it.
    """
    by_size = {str(n): outcome.statistics_of(runs[system]) for n, runs in outcome.curve.items()}
    estimates, pairs = compare(outcome.kind, by_size)
    return estimates | {str(max(outcome.curve)): outcome.compared[0][system]}, pairs


def _how_much_more(outcome: Outcome, system: str, compared: Compared) -> str:
    sizes, unit = halvings(list(outcome.curve)), f"{outcome.unit}s"
    if len(sizes) < 2:
        return "The sizes are too close together to show what more labels would give."
    before, whole = sizes[-2:]
    gain = _gain(compared, before, whole)
    measured = (
        f"For {system}, the best on dev, going from {before:,} to {whole:,} training {unit} "
        f"{'raised' if gain.mean > 0 else 'lowered'} {metric_name(outcome.metric)} by "
        f"{abs(gain.mean):.1f} points "
        f"(95% interval of the change: {gain.low:.1f} to {gain.high:.1f})."
    )
    if not gain.mean:
        measured = (
            f"{system}, the best on dev, scores the same with {before:,} and {whole:,} {unit}."
        )
    if reason := _objection(outcome, system, compared, sizes):
        return f"{measured} No estimate is given for more labels: {reason}."
    estimate = next_doubling(sizes, [compared[0][str(size)].mean for size in sizes])
    points = f"about {estimate:.1f} points" if estimate >= 0.05 else "less than 0.1 points"
    return (
        f"{measured} If the trend holds, labelling another {whole:,} {unit} like them would add "
        f"{points}. That is an estimate from the scores at {sizes[0]:,}, {before:,} and {whole:,}, "
        "not a measurement."
    )


def _objection(outcome: Outcome, system: str, compared: Compared, sizes: list[int]) -> str | None:
    """Why the curve cannot be extrapolated from these sizes, or None if it can."""
    last = _gain(compared, *sizes[-2:])
    if last.high <= 0:
        return "the last step brought no gain"
    if last.low <= 0:
        return "that change may be noise"
    if len(sizes) < 3:
        return f"a trend needs a third size, such as {max(2, sizes[0] // 2):,}"
    if _has_collapsed(outcome, system, sizes):
        return "a seed collapsed at one of the last sizes"
    first = _gain(compared, *sizes[:2])
    if first.low <= 0:
        return f"the step before it, from {sizes[0]:,}, shows no clear gain"
    if last.low / math.log(sizes[2] / sizes[1]) > first.mean / math.log(sizes[1] / sizes[0]):
        return "the curve is still getting steeper, so more should help, by an unknown amount"
    return None


def _gain(compared: Compared, smaller: int, larger: int) -> Estimate:
    (pair,) = (one for one in compared[1] if {int(one.better), int(one.worse)} == {smaller, larger})
    mean, low, high = pair.difference
    return pair.difference if int(pair.better) == larger else Estimate(-mean, 0 - high, 0 - low)


def _has_collapsed(outcome: Outcome, system: str, sizes: Sequence[int]) -> bool:
    return any(run.row.get("collapsed") for size in sizes for run in outcome.curve[size][system])


def task_section(outcome: Outcome) -> Iterator[Part]:
    yield Heading(outcome.title)
    yield _costs(outcome)
    for system in outcome.runs:
        if note := linear_note(outcome.rows(system), outcome.kind, (system, outcome.title)):
            yield Paragraph(note)
    yield _scores(outcome)
    if outcome.benchmark:
        yield Paragraph(f"{outcome.benchmark.citation} Licence: {outcome.benchmark.licence}.")
        if "dev" not in outcome.benchmark.files:
            yield Paragraph(
                "It has no dev set, so ours is taken from train, and is not trained on."
            )
    yield from breakdowns(outcome)
    if outcome.kind.has_classes:
        yield _classes(outcome)
    if comparisons := outcome.compared[1]:
        yield _differences(outcome, comparisons)
        yield from _two_best(outcome, comparisons)
    yield from learning_curve(outcome)


def _two_best(outcome: Outcome, comparisons: list[bootstrap.Comparison]) -> Iterator[Part]:
    first, second, difference, p = comparisons[0]
    verdict = "That is significant" if p < bootstrap.SIGNIFICANT else "That may be chance"
    if min(len(outcome.runs[first]), len(outcome.runs[second])) == 1:
        verdict += " for these test items, but one seed cannot show what others would do"
    shown = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    corrected = f", corrected for {len(comparisons)} pairs" if len(comparisons) > 1 else ""
    lead = f"{first} leads by {difference.mean:.2f}. {verdict} ({shown}, by a paired bootstrap"
    lead = f"{lead}{corrected})." if difference.mean else "They score the same."
    yield Heading(f"{first} and {second}", 3)
    if (table := disagreements(outcome, first, second)).rows:
        yield from (Paragraph(f"{lead} Where their first seeds disagree:"), table)
    else:
        yield Paragraph(f"{lead} Their first seeds agree on every item.")


def _costs(outcome: Outcome) -> Table:
    """Each system's scores beside its size and speed.

    Timings are in no other table, so that the other tables are the same in every run.
    """
    ranked = outcome.ranked()
    outside = [system for system in outcome.runs if system not in ranked]
    rows = [
        [
            system,
            f"{outcome.mean(system, 'dev'):.2f}" if system in ranked else "",
            f"{outcome.mean(system, 'test'):.2f}",
            *outcome.profiles[system].cost.cells(),
        ]
        for system in (*ranked, *outside)
    ]
    metric = metric_name(outcome.metric)
    headers = ["System", f"Dev {metric}", f"Test {metric}", *costs.HEADERS]
    notes = [f"Of {in_prose(outside)}, only the test predictions are known."] if outside else []
    return Table(headers, rows, range(1, len(headers)), f"{outcome.name}-costs", notes=notes)


def _scores(outcome: Outcome) -> Table:
    metrics = outcome.kind.metrics
    unannotated = outcome.kind.unannotated(outcome.gold)

    def cell(system: str, metric: str) -> str:
        return UNSCORED if metric in unannotated else spread(outcome.scores(system, metric))

    rows = [
        [
            f"{system} †" if outcome.has_collapsed(system) else system,
            str(len(outcome.runs[system])),
            *(cell(system, metric) for metric in metrics),
            f"{estimate.low:.2f} to {estimate.high:.2f}",
        ]
        for system, estimate in outcome.compared[0].items()
    ]
    titles = summary.row_titles(outcome.published)
    for row in outcome.published:
        title = titles[row.system, row.source] + (" ‡" if row.differs else "")
        rows.append([title, "", *(summary.quoted(row, metric) for metric in metrics), ""])
    interval = f"95% interval of {metric_name(outcome.metric)}"
    headers = ["System", "Seeds", *map(metric_name, metrics), interval]

    columns = {
        number: outcome.compared_by(metric)
        for number, metric in enumerate(metrics, 2)
        if metric not in unannotated
    }
    found = marks(list(outcome.runs), columns)
    caption = f"Test scores on {outcome.title}, {over_seeds([outcome])}."
    caption = with_legend(caption, found)
    if found and (untested := [headers[n] for n, compared in columns.items() if not compared]):
        caption += f" Differences in {in_prose(untested)} are neither tested nor marked."
    notes = [COLLAPSED] if any(map(outcome.has_collapsed, outcome.runs)) else []
    notes += [f"{UNSCORED} The test set is not annotated for this."] if unannotated else []
    notes += summary.source_notes(outcome.published)
    notes += (f"‡ Other data. {how}" for how in summary.differences(outcome.published))
    return Table(
        headers,
        rows,
        range(1, len(headers)),
        f"{outcome.name}-scores",
        len(outcome.published),
        caption=caption,
        notes=[*notes, outcome.note] if outcome.note else notes,
        marks=found,
    )


def _classes(outcome: Outcome) -> Table:
    found = {
        system: [outcome.kind.f1_by_class(outcome.gold, run.predicted) for run in runs]
        for system, runs in outcome.runs.items()
    }
    rows = [
        [
            label,
            str(count),
            *(f"{statistics.mean(run[label][1] for run in runs):.1f}" for runs in found.values()),
        ]
        for label, (count, _) in next(iter(found.values()))[0].items()
        if count
    ]
    headers = ["Class", "In test", *found]
    return Table(
        headers, rows, range(1, len(headers)), f"{outcome.name}-classes", folded="F1 by class"
    )


def _differences(outcome: Outcome, comparisons: list[bootstrap.Comparison]) -> Table:
    rows = [
        [better, worse, *(f"{value:.2f}" for value in difference), f"{max(p, 0.0001):.4f}"]
        for better, worse, difference, p in comparisons
    ]
    headers = ["System", "Against", "Lead", "95% from", "95% to", "Corrected p"]
    return Table(
        headers, rows, range(2, 6), f"{outcome.name}-pairs", folded="Every pair of systems"
    )


def tokenizers(outcomes: Sequence[Outcome]) -> Iterator[Part]:
    """The section on tokenizers, which is empty unless some system cuts words into pieces."""
    cuts = [
        (outcome.title, system, details)
        for outcome in outcomes
        for system, runs in outcome.runs.items()
        if "pieces_per_word" in (details := runs[0].row["details"])
    ]
    if cuts:
        rows = [
            [
                task,
                system,
                f"{d['pieces_per_word']:.2f}",
                f"{d['coverage']['pieces']:.2f}",
                d["example"],
            ]
            for task, system, d in cuts
        ]
        headers = ["Test text", "System", "Pieces per word", "Known words, %", "Three long words"]
        yield Heading("Tokenizers")
        yield Table(headers, rows, range(2, 4), "tokenizers")
