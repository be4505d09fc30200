"""Tables for the terminal."""

import itertools
import shutil
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

from bert_flax.corpus.stored import read_stats
from tasks.config import Study
from tasks.kinds import kind_named
from tasks.report.corpus import filters_table, overlap_table, sizes_table
from tasks.report.parts import COLLAPSED, UNSCORED, Table, flagged, metric_name, spread, visible
from tasks.report.results import dev_score, read_cost

_GIB = 2**30
_LONGEST_LINE = 100
_WIDEST_CELL = 11  # in the verdict, so that it usually fits in 80 columns
_WIDEST_HEADER = 7


def terminal_report(study: Study, results: dict[str, Any], with_costs: bool) -> str:
    """What a run ends with. `results` is the content of results.json."""
    parts = [_results_table(results), _experiments_table(results)]
    if study.folder.verdict.exists():  # a run that stops short of the report stage has none yet
        verdict = study.folder.verdict.read_bytes().decode(errors="replace")
        table, _, notes = verdict.rpartition("\n\n")
        parts[:0] = [table, "\n".join(map(_filled, notes.splitlines()))]
    if with_costs:
        parts.append(_costs_table(study, results))
    return "\n\n".join(filter(None, parts))


def verdict_table(table: Table) -> str:
    """The content of verdict.txt: the table in narrow columns, and a line for each note."""
    rows = [[_filled(cell, _WIDEST_CELL) for cell in row] for row in table.rows]
    headers = [_filled(header, _WIDEST_HEADER) for header in table.headers]
    lines = [plain_table(Table(headers, rows, table.numbers)), "", *map(visible, table.notes)]
    return "\n".join(lines) + "\n"


def _filled(text: str, width: int | None = None) -> str:
    width = width or min(shutil.get_terminal_size().columns, _LONGEST_LINE)
    return textwrap.fill(visible(text), width, break_long_words=False, break_on_hyphens=False)


def _results_table(results: dict[str, Any]) -> str:
    """A row for each system, with the mean and standard deviation of its test scores."""
    runs = results["runs"]
    notes = {run["task"]: run["note"] for run in runs if "note" in run}
    marks = {note: "*" * n for n, note in enumerate(dict.fromkeys(notes.values()), 1)}
    columns = [
        (task, metric)
        for task, about in results["tasks"].items()
        for metric in kind_named(about["kind"]).headlines
        if any(run["task"] == task for run in runs)
    ]
    rows = []
    for system in dict.fromkeys(run["system"] for run in runs):
        fits = [run for run in runs if run["system"] == system]
        cells = [
            [run["test"].get(metric) for run in fits if run["task"] == task]
            for task, metric in columns
        ]
        shown = (UNSCORED if None in cell else spread(cell) for cell in cells)
        counts = sorted({len(cell) for cell in cells if cell})
        title = flagged(system, any(run.get("collapsed") for run in fits))
        rows.append([title, "/".join(map(str, counts)), *shown])
    headers = [
        f"{task}{marks.get(notes.get(task), '')}\n{metric_name(metric)}" for task, metric in columns
    ]
    table = _table(rows, ["\nsystem", "\nseeds", *headers], numbers_from=1)
    footnotes = [f"{mark} {note}" for note, mark in marks.items()]
    if any(run.get("collapsed") for run in runs):
        footnotes.append(COLLAPSED)
    return "\n".join([table, "", "Test scores: mean ± standard deviation over seeds.", *footnotes])


def _costs_table(study: Study, results: dict[str, Any]) -> str:
    """Each task's systems, the best on dev first."""
    rows = []
    for task, config in study.tasks.items():
        metric = config.kind.headlines[0]
        runs = [run for run in results["runs"] if run["task"] == task]
        of_task = []
        for system in (run["system"] for run in runs if run["seed"] == study.seed):
            seeds = [run for run in runs if run["system"] == system]
            devs = [dev_score(run, metric, runs) for run in seeds if "dev" in run]
            tests = [run["test"][metric] for run in seeds]
            means = (f"{statistics.mean(split):.2f}" if split else "" for split in (devs, tests))
            of_task.append([task, system, *means, *read_cost(study, system, task).cells()])
        rows += sorted(of_task, key=lambda row: -float(row[2] or "-inf"))
    headers = [f"\n{name}" for name in ("task", "system", "dev", "test", "parameters")]
    headers += ["MB\non disk", "words\na second", "seconds\nto fit"]
    return _table(rows, headers, numbers_from=2)


def _experiments_table(results: dict[str, Any]) -> str:
    """The test scores with smaller training sets and on further test sets, if there are any."""
    seeds: dict[tuple[str, str, str], list[float]] = {}
    for task, about in results["tasks"].items():
        metric = kind_named(about["kind"]).headlines[0]
        for run in (run for run in results["runs"] if run["task"] == task):
            for size, scores in run.get("train_sizes", {}).items():
                key = (task, run["system"], f"trained on {size}")
                seeds.setdefault(key, []).append(scores["test"][metric])
            for test, scores in run.get("more_tests", {}).items():
                key = (task, run["system"], f"tested on {test}")
                seeds.setdefault(key, []).append(scores[metric])
    rows = [[*key, spread(scores)] for key, scores in seeds.items()]
    return _table(rows, ["task", "system", "", "test"], numbers_from=3) if rows else ""


def corpus_tables(study: Study) -> str:
    stats = read_stats(study.folder.corpus)
    tables = [sizes_table(stats), filters_table(stats)]
    if study.tasks and study.folder.overlap.exists():
        tables.append(overlap_table(study))
    return "\n\n".join(map(plain_table, tables))


def status_table(rows: Iterable[tuple[str, str, str]]) -> str:
    """Neighbouring seeds in the same state share a row."""
    merged = []
    for (_, *rest), group in itertools.groupby(
        rows, key=lambda row: (row[0].partition("/seed-")[0], *row[1:])
    ):
        first, *others = (row[0] for row in group)
        merged.append([f"{first}..{others[-1].rpartition('-')[2]}" if others else first, *rest])
    return _table(merged, ["stage", "state", ""], numbers_from=3)


def scores_table(scores: dict[str, float]) -> str:
    rows = [
        [key, f"{value}" if key == "count" else f"{value:.2f}"] for key, value in scores.items()
    ]
    return tabulate(rows, tablefmt="plain", disable_numparse=True, colalign=("left", "right"))


def ranked_table(title: str, measure: str, ranked: Iterable[tuple[str, float]]) -> str:
    return _table([[item, f"{value:.3f}"] for item, value in ranked], [title, measure], 1)


def pieces_table(texts: Sequence[str], cuts: dict[str, list[list[str]]]) -> str:
    """How each model cuts each text."""
    rows = [
        [visible(name), str(len(pieces[number])), visible(" ".join(pieces[number]))]
        for number in range(len(texts))
        for name, pieces in cuts.items()
    ]
    words = max(1, sum(len(text.split()) for text in texts))
    means = (f"{name} {sum(map(len, pieces)) / words:.2f}" for name, pieces in cuts.items())
    table = plain_table(Table(["model", "count", "pieces"], rows, range(1, 2)))
    return f"{table}\n\nPieces per word: {', '.join(means)}"


def plain_table(table: Table) -> str:
    align = ["right" if column in table.numbers else "left" for column in range(len(table.headers))]
    colalign = align if table.rows else None
    return tabulate(table.rows, table.headers, disable_numparse=True, colalign=colalign)


def plan_table(plan: dict[str, Any]) -> str:
    phases = plan["phases"]

    def row(title: str, key: str, unit: float = 1, digits: int = 0) -> list[str]:
        values = (sum(p[key].values()) if isinstance(p[key], dict) else p[key] for p in phases)
        return [title, *("" if v is None else f"{v / unit:,.{digits}f}" for v in values)]

    rows = [
        row("steps", "steps"),
        row("batch", "batch_size"),
        ["fits", *("yes" if phase["fits"] else "NO" for phase in phases)],
        row(f"peak GiB, of {phases[0]['memory_bytes'] / _GIB:.2f}", "peak_bytes", _GIB, 2),
        row("GFLOP", "flops", 1e9, 1),
        row("estimated cycles, millions", "estimated_cycles", 1e6, 1),
        row("GB read and written", "bytes_accessed", 1e9, 2),
        row("GB in collectives", "collective_bytes", 1e9, 2),
        row(f"hours at {plan['utilisation']:.0%} of peak FLOP/s", "hours", 1, 1),
    ]
    headers = [f"{plan['tpu']}, per core and step", *(f"length {p['length']}" for p in phases)]
    lines = [_table([row for row in rows if any(row[1:])], headers, numbers_from=1), ""]
    if plan["compiled"]:
        lines.append("Compiled, not run: the hours are a guess.")
    else:
        lines.append("By arithmetic alone: the TPU compiler, in the extra `tpu`, is not installed.")
    if left_out := sorted({kind for phase in phases for kind in phase["left_out"] or ()}):
        lines.append(f"The cycles leave out: {', '.join(left_out)}.")
    for phase in phases:
        if phase["remedy"]:
            settings = " ".join(f"--set {setting}" for setting in phase["remedy"])
            lines.append(f"Length {phase['length']} fits with {settings}")
        elif not phase["fits"]:
            lines.append(f"No setting makes length {phase['length']} fit: use a larger TPU.")
    return "\n".join(lines)


def check_table(check: dict[str, Any]) -> str:
    phases = check["phases"]

    def row(title: str, key: str, form: str, unit: float = 1) -> list[str]:
        return [title, *("" if p[key] is None else format(p[key] / unit, form) for p in phases)]

    rows = [
        row("positions a second", "positions_per_second", ",.0f"),
        row("share of peak FLOP/s", "flop_utilisation", ".0%"),
        row(f"peak GiB, of {phases[0]['memory_bytes'] / _GIB:.2f}", "peak_bytes", ".2f", _GIB),
        row("hours left", "hours_left", ",.2f"),
        row("loss", "loss", ".4f"),
        row("the CPU's loss", "cpu_loss", ".4f"),
        row("difference in the logits", "logit_error", ".2%"),
    ]
    machine = f"{check['devices']} × {check['device']}, {check['precision']}"
    headers = [machine, *(f"length {phase['length']}" for phase in phases)]
    return (
        f"{_table([row for row in rows if any(row[1:])], headers, numbers_from=1)}\n\n"
        f"A checkpoint was saved in {check['seconds_to_save']:.1f} s and restored in "
        f"{check['seconds_to_restore']:.1f} s, and the model was exported."
    )


def _table(rows: list[list[str]], headers: list[str], numbers_from: int) -> str:
    return plain_table(Table(headers, rows, range(numbers_from, len(headers))))
