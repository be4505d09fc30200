"""The report stage: gathers what the run has made, and writes it in every form."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from bert_flax import files
from bert_flax.corpus.stored import read_stats
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.card import language_name
from tasks.config import Study
from tasks.layout import REPORT_PAGES, VERDICT, task_stage
from tasks.pipeline.corpus import read_overlap
from tasks.pipeline.method import read_facts
from tasks.pipeline.stage import Cost, Stage, with_needs
from tasks.report.corpus import filters_table, overlap_table, sizes_table
from tasks.report.latex import latex, latex_paragraph, paper_files
from tasks.report.method import method
from tasks.report.outcomes import read_evidence, read_outcomes, system_titles, task_titles
from tasks.report.pages import markdown, spreadsheet
from tasks.report.parts import Figure, Heading, Paragraph, Part, Table, Verdict
from tasks.report.results import read_cost
from tasks.report.terminal import costs_table, experiments_table, results_table, wrapped
from tasks.report.verdict import verdict

log = logging.getLogger(__name__)


def report_stage(
    study: Study,
    earlier: Sequence[Stage],
    results: Sequence[Stage],
    experiments: Sequence[Stage] = (),
) -> Stage:
    """`experiments` are the fits on smaller training sets, and the scores on more tests."""

    def build(folder: Path) -> list[Path]:
        from tasks.report.pages import page

        parts = list(_parts(study, results, with_needs(needs)))
        contents = {folder / name: content for name, content in paper_files(parts).items()}
        for part in parts:
            if isinstance(part, Figure):
                contents[folder / f"{part.name}.svg"] = part.svg
            elif isinstance(part, Verdict):
                contents[folder / VERDICT] = f"{part.text}\n"
                contents[folder / "verdict.tex"] = latex_paragraph(part.text)
            elif isinstance(part, Table) and part.name:
                contents[folder / f"{part.name}.tex"] = latex(part)
                contents[folder / f"{part.name}.csv"] = spreadsheet(part)
        texts = (page(parts), markdown(parts, figures=folder.name))
        pages = {study.output / name: text for name, text in zip(REPORT_PAGES, texts, strict=True)}
        if taken := next((path for path in contents | pages if path.exists()), None):
            raise UserError(f"bert-flax has no record of making {taken}. Move or rename it.")
        for path, content in (contents | pages).items():
            files.write(path, content)
        log.info("report: %s", study.folder.report)
        return list(contents)

    needs = (
        *(stage for stage in earlier if stage.name in ("corpus", "overlap", "export")),
        *results,
        *experiments,
    )
    used = {need for result in results for need in result.needs}
    tasks = [
        stage for stage in earlier if stage in used and stage.name in map(task_stage, study.tasks)
    ]
    settings = {
        "language": study.language,
        "stages": [stage.name for stage in needs],
        "notes": [task.note for task in study.tasks.values()],
        # As lists, since their order is that of the tables.
        "tasks": [list(pair) for pair in task_titles(study).items()],
        "systems": [list(pair) for pair in system_titles(study).items()],
    }
    return Stage(
        "report",
        build,
        settings,
        needs=(*needs, *tasks),
        cost=Cost.SUMMARY,
    )


def terminal_report(study: Study, results: dict[str, Any], with_costs: bool) -> str:
    """A run that stops short of the report stage has no verdict yet."""
    parts = list(filter(None, (results_table(results), experiments_table(results))))
    if (path := study.folder.verdict).exists():
        parts.insert(0, wrapped(path.read_bytes().decode(errors="replace")))
    if not with_costs:
        return "\n\n".join(parts)
    firsts = ((run["system"], run["task"]) for run in results["runs"] if run["seed"] == study.seed)
    costs = {pair: read_cost(study, *pair) for pair in firsts}
    return "\n\n".join([*parts, costs_table(results, costs)])


def _parts(study: Study, results: Sequence[Stage], sources: Sequence[Stage]) -> Iterator[Part]:
    """`sources` are all the stages that the report is made from."""
    from tasks.report import comparison
    from tasks.report.summary import summary

    ordered = read_outcomes(study, results)
    yield Heading(f"Text models for {language_name(study.language)}", 1)
    yield from verdict(ordered, read_evidence(study))
    if ordered:
        yield from summary(ordered)
    for outcome in ordered:
        yield from comparison.task_section(outcome)
    yield from comparison.tokenizers(ordered)
    if study.bert:
        yield from _pretraining(study.folder.bert)
    if study.corpus:
        stats = read_stats(study.folder.corpus)
        yield from (Heading("The corpus"), sizes_table(stats), Heading("Filters", 3))
        yield from (filters_table(stats), Paragraph("corpus/report.md has examples of each."))
        if study.tasks:
            yield from (
                Heading("Overlap with the tasks", 3),
                overlap_table(read_overlap(study)),
            )
    yield from method(read_facts(study, sources), ordered)


def _pretraining(folder: Path) -> Iterator[Part]:
    from bert_flax.engine.logbook import HELD_OUT, TRAIN, read_rows
    from tasks.report.plots import loss_plot

    training, held_out = read_rows(folder, TRAIN), read_rows(folder, HELD_OUT)
    if training and held_out:
        yield Heading("Pre-training")
        yield loss_plot("mlm_loss", "Masked words", training, held_out)
        if all("nsp_loss" in row for row in held_out):
            yield loss_plot("nsp_loss", "Next sentence", training, held_out)
