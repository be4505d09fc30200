"""The comparison of the systems on one task: the paper's Tables 2 to 5, with their uncertainty."""

import collections
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from tasks.kinds import Problem
from tasks.report import summary
from tasks.report.curve import learning_curve
from tasks.report.outcome import Outcome, over_seeds
from tasks.report.parts import (
    COLLAPSED,
    UNSCORED,
    Heading,
    Paragraph,
    Part,
    Table,
    comparison_table,
    flagged,
    metric_name,
    spread,
)
from tasks.report.results import are_cross_fitted, context_note, linear_note, score_without
from tasks.report.statistics import (
    SIGNIFICANT,
    Compared,
    compare,
    count_by_familiarity,
    names_in,
)
from tasks.systems.facts import counted, in_prose
from tasks.systems.held_out import AS_WRITTEN, TYPED_WORDS

_NO_DEV = "It has no dev set, so ours is taken from train, and is not trained on."
_SEEN = (
    "A name is seen if the same words, in the same letter case, are an entity of any type in the "
    "training set. A predicted entity counts as seen or unseen by its own words."
)
_CROSS_FITTED = (
    "Dev is small, so its scores include the training items, each labelled by a fit that left a "
    "third of them out."
)
_DISAGREEMENTS = 6  # test items
_MOST_CLASSES = 20  # in a confusion matrix
_LONGEST_CELL = 240  # characters


def task_section(outcome: Outcome, has_examples: bool) -> Iterator[Part]:
    yield Heading(outcome.title)
    yield _costs(outcome)
    for system in outcome.runs:
        rows = outcome.rows(system)
        notes = (
            note(rows, outcome.kind, system, outcome.title) for note in (linear_note, context_note)
        )
        yield from map(Paragraph, filter(None, notes))
    yield _scores(outcome)
    if outcome.benchmark:
        yield Paragraph(f"{outcome.benchmark.citation} Licence: {outcome.benchmark.licence}.")
        if "dev" not in outcome.benchmark.files:
            yield Paragraph(_NO_DEV)
    if outcome.task.agreement:
        yield Paragraph(outcome.task.agreement)
    yield from _as_typed(outcome)
    tests = [outcome, *outcome.more_tests.values()]
    if outcome.folds:
        yield _folds(outcome)
    if outcome.more_tests:
        yield _more_tests(outcome, tests)
    if any(test.copies for test in tests):
        yield _copies(outcome, [test for test in tests if test.copies])
    if outcome.kind.inner_tag("label"):  # its answers are spans of words, as entities are
        yield _names(outcome)
    if outcome.kind.has_classes:
        yield _classes(outcome)
    if outcome.kind.problem in (Problem.CLASS, Problem.SPAN_PAIR) and outcome.ranked():
        yield _confusion(outcome, outcome.ranked()[0])
    if outcome.compared.pairs:
        yield _differences(outcome)
        yield from _two_best(outcome, has_examples)
    yield from learning_curve(outcome)


def _two_best(outcome: Outcome, has_examples: bool) -> Iterator[Part]:
    comparisons = outcome.compared.pairs
    first, second, difference, p = comparisons[0]
    verdict = "That is significant" if p < SIGNIFICANT else "That may be chance"
    if min(len(outcome.runs[first]), len(outcome.runs[second])) == 1:
        verdict += " for these test items, but one seed cannot show what others would do"
    shown = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    corrected = f", corrected for {len(comparisons)} pairs" if len(comparisons) > 1 else ""
    lead = f"{first} leads by {difference.mean:.2f}. {verdict} ({shown}, by a paired bootstrap"
    lead = f"{lead}{corrected})." if difference.mean else "They score the same."
    yield Heading(f"{first} and {second}", 3)
    table = _disagreements(outcome, first, second)
    if table.rows and not has_examples:
        yield Paragraph(lead)
    elif table.rows:
        yield Paragraph(f"{lead} Their first seeds disagree on items such as these:")
        yield table
    else:
        yield Paragraph(f"{lead} Their first seeds agree on every item.")


def _disagreements(outcome: Outcome, first: str, second: str) -> Table:
    """A few of the test items on which the first seeds of two systems differ."""
    answers = (outcome.runs[system][0].predicted for system in (first, second))
    items = [item for item in zip(outcome.task.test, *answers, strict=True) if item[1] != item[2]]
    rows = [
        [f"{cell[:_LONGEST_CELL]}…" if len(cell) > _LONGEST_CELL else cell for cell in row]
        for row in outcome.kind.disagreements(items, _DISAGREEMENTS)
    ]
    headers = [*outcome.kind.disagreement_headers, first, second]
    return Table(headers, rows, name=f"{outcome.task.name}-disagreements")


def _costs(outcome: Outcome) -> Table:
    """Each system's scores beside its size and speed.

    Timings are in no other table, so that the other tables are the same in every run.
    """
    ranked = outcome.ranked()
    outside = [system for system in outcome.runs if system not in ranked]
    rows = []
    for system in (*ranked, *outside):
        dev = f"{outcome.mean(system, 'dev'):.2f}" if system in ranked else ""
        test = f"{outcome.mean(system, 'test'):.2f}"
        rows.append([system, dev, test, *outcome.profiles[system].cost.cells()])
    metric = metric_name(outcome.metric)
    headers = ["System", f"Dev {metric}", f"Test {metric}", "Parameters", "MB on disk"]
    headers += ["Words a second", "Seconds to fit"]
    notes = [f"Of {in_prose(outside)}, only the test predictions are known."] if outside else []
    if ranked and not outcome.folds and are_cross_fitted(outcome.all_rows):
        notes.append(_CROSS_FITTED)
    return Table(headers, rows, range(1, len(headers)), f"{outcome.task.name}-costs", notes=notes)


def _scores(outcome: Outcome) -> Table:
    metrics = outcome.kind.metrics
    unannotated = outcome.kind.unannotated(outcome.gold)

    def cell(system: str, metric: str) -> str:
        return UNSCORED if metric in unannotated else spread(outcome.scores(system, metric))

    rows = []
    for system, (_, low, high) in outcome.compared.estimates.items():
        title = flagged(system, outcome.has_collapsed(system))
        cells = (cell(system, metric) for metric in metrics)
        rows.append([title, str(len(outcome.runs[system])), *cells, f"{low:.2f} to {high:.2f}"])
    titles = summary.row_titles(outcome.published)
    for row in outcome.published:
        title = titles[row.system, row.source] + (" ‡" if row.differs else "")
        rows.append([title, "", *(summary.quoted(row, metric) for metric in metrics), ""])
    interval = f"95% interval of {metric_name(outcome.metric)}"
    headers = ["Seeds", *map(metric_name, metrics), interval]

    columns = {
        number: outcome.compared_by(metric)
        for number, metric in enumerate(metrics, 2)
        if metric not in unannotated
    }
    caption = f"Test scores on {outcome.title}, {over_seeds([outcome])}."
    notes = [COLLAPSED] if any(map(outcome.has_collapsed, outcome.runs)) else []
    notes += [f"{UNSCORED} The test set is not annotated for this."] if unannotated else []
    notes += summary.source_notes(outcome.published)
    notes += (f"‡ Other data. {how}" for how in summary.differences(outcome.published))
    notes += [outcome.note] if outcome.note else []
    name = f"{outcome.task.name}-scores"
    table = comparison_table(name, headers, rows, list(outcome.runs), columns, caption, notes)
    untested = [table.headers[number] for number, compared in columns.items() if not compared]
    if table.marks and untested:
        table.caption += f" Differences in {in_prose(untested)} are neither tested nor marked."
    return table


def _classes(outcome: Outcome) -> Table:
    by_system = [outcome.f1_by_class(system) for system in outcome.runs]
    rows = [
        [label, str(count), *(f"{classes[label][1]:.1f}" for classes in by_system)]
        for label, (count, _) in by_system[0].items()
    ]
    headers = ["Class", "In test", *outcome.runs]
    name = f"{outcome.task.name}-classes"
    return Table(headers, rows, range(1, len(headers)), name, folded="F1 by class")


def _confusion(outcome: Outcome, system: str) -> Table:
    gold = [label for (label,) in outcome.gold]
    predicted = [label for (label,) in outcome.runs[system][0].predicted]
    counts = collections.Counter(zip(gold, predicted, strict=True))
    totals = collections.Counter(gold)
    labels = list(dict.fromkeys([*dict(totals.most_common()), *predicted]))
    shown = labels[:_MOST_CLASSES]
    headers = ["Gold", *shown]
    rows = [[true, *(str(counts[true, guess]) for guess in shown)] for true in shown]
    caption = (
        f"The confusion matrix of the first seed of {system} on {outcome.title}: a row is a gold "
        "label of the test set, and a column is the answer."
    )
    if len(labels) > len(shown):
        caption += f" These are the {len(shown)} commonest of {len(labels):,} classes."
    table = Table(headers, rows, range(1, len(headers)), f"{outcome.task.name}-confusion")
    table.caption = caption
    table.marks = {(number, number + 1): "best" for number in range(len(shown))}
    return table


def _differences(outcome: Outcome) -> Table:
    rows = [
        [better, worse, *(f"{value:.2f}" for value in difference), f"{max(p, 0.0001):.4f}"]
        for better, worse, difference, p in outcome.compared.pairs
    ]
    headers = ["System", "Against", "Lead", "95% from", "95% to", "Corrected p"]
    name = f"{outcome.task.name}-pairs"
    return Table(headers, rows, range(2, 6), name, folded="Every pair of systems")


# A task's score taken apart: by fold, by test set, and by what was seen in training.


def _as_typed(outcome: Outcome) -> Iterator[Table]:
    styles = (AS_WRITTEN, *outcome.task.styles)
    rows = []
    for system in outcome.ranked():
        seeds = [row["as_typed"] for row in outcome.rows(system) if "as_typed" in row]
        if seeds:
            rows.append([system, *(spread([seed[name] for seed in seeds]) for name in styles)])
    caption = (
        f"Dev {metric_name(outcome.metric)} on {outcome.title} for text as people type it, on a "
        f"sample of up to about {TYPED_WORDS:,} words, {over_seeds([outcome])}."
    )
    headers = ["System", *map(str.capitalize, styles)]
    if rows:
        name = f"{outcome.task.name}-typed"
        yield Table(headers, rows, range(1, len(headers)), name, caption=caption)


def _copies(outcome: Outcome, tests: Sequence[Outcome]) -> Table:
    rows = []
    for test in tests:
        for system, runs in test.runs.items():
            without = score_without(test.task, runs, test.copies)
            rows.append([system, test.title, spread(test.scores(system)), without])
    counts = [
        f"{len(test.copies):,} of the {counted(len(test.gold), outcome.unit)} of {test.title}"
        for test in tests
    ]
    caption = (
        f"Test {metric_name(outcome.metric)} with and without the items that are also in the "
        f"training set, {over_seeds([outcome])}. Those are {in_prose(counts)}."
    )
    headers = ["System", "Test set", "All", "Without copies"]
    return Table(headers, rows, range(2, 4), f"{outcome.task.name}-copies", caption=caption)


def _folds(outcome: Outcome) -> Table:
    def cells(system: str) -> list[str]:
        seeds = (row.get("folds", ()) for row in outcome.rows(system))
        scores = [
            statistics.mean(seed["test"][outcome.metric] for seed in fold)
            for fold in zip(*seeds, strict=True)
        ]
        ends = (f"{end(scores):.2f}" if scores else "" for end in (min, max))
        return [f"{outcome.mean(system, 'test'):.2f}", spread(scores), *ends]

    caption = (
        f"Test {metric_name(outcome.metric)} on {outcome.title} in {len(outcome.folds)} folds, as "
        "means over seeds. Pooled is the score of all folds' predictions together, and is the one "
        "tested. Beside it are the mean ± standard deviation over folds, and their range."
    )
    systems = list(outcome.runs)
    headers = ["Pooled", "Over folds", "Lowest", "Highest"]
    rows = [[system, *cells(system)] for system in systems]
    name = f"{outcome.task.name}-folds"
    return comparison_table(name, headers, rows, systems, {1: outcome.compared}, caption)


def _more_tests(outcome: Outcome, tests: Sequence[Outcome]) -> Table:
    systems = list(outcome.runs)
    headers = [test.title for test in tests]
    rows = [[system, *(spread(test.scores(system)) for test in tests)] for system in systems]
    columns = {number: test.compared for number, test in enumerate(tests, 1) if test.runs}
    sizes = in_prose([f"{test.title} ({counted(len(test.gold), outcome.unit)})" for test in tests])
    caption = (
        f"The models of {outcome.title} on each test set: {sizes}. Scores are "
        f"{metric_name(outcome.metric)}, {over_seeds([outcome])}."
    )
    whole = "The further sets are scored by models that were fitted on all folds together."
    notes = [whole] if outcome.folds else []
    name = f"{outcome.task.name}-tests"
    return comparison_table(name, headers, rows, systems, columns, caption, notes)


def _names(outcome: Outcome) -> Table:
    task = outcome.task
    kind = task.kind
    systems = list(outcome.runs)
    by_fold = [names_in(kind, fold.train) for fold in outcome.folds or [task]]
    known = [by_fold[fold - 1] for fold in task.folds or (1,) * len(task.test)]
    counts = {  # [seeds, seen or unseen, items, columns]
        system: np.array([count_by_familiarity(kind, task.test, r.predicted, known) for r in runs])
        for system, runs in outcome.runs.items()
    }
    seen, unseen = (int(count) for count in counts[systems[0]][0, :, :, 1].sum(axis=-1))
    rows = [[system, spread(outcome.scores(system))] for system in systems]
    columns: dict[int, Compared | None] = {1: outcome.compared}
    for side, in_gold in enumerate((seen, unseen)):
        by_item = {system: both[:, side] for system, both in counts.items()}
        columns[2 + side] = compare(kind, by_item) if in_gold else None
        for row, items in zip(rows, by_item.values(), strict=True):
            scores = kind.score(items, np.ones(len(task.test)))[outcome.metric]
            row.append(spread(scores.tolist()) if in_gold else "")
    caption = (
        f"Test F1 on {outcome.title} for names seen and unseen in training, "
        f"{over_seeds([outcome])}. Of the {seen + unseen:,} names in the test set, {seen:,} are "
        f"seen and {unseen:,} unseen."
    )
    headers = ["All", "Seen", "Unseen"]
    note = _SEEN + (" Each fold has its own training set." if outcome.folds else "")
    return comparison_table(f"{task.name}-names", headers, rows, systems, columns, caption, [note])
