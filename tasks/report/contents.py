"""A run's report: its sections in order, and every file that it is written to."""

from collections.abc import Iterator, Mapping, Sequence

from bert_flax.engine.logbook import HELD_OUT, TRAIN, read_rows
from bert_flax.files import Path
from bert_flax.interop.card import language_name
from tasks.config import Study
from tasks.layout import REPORT_PAGES, VERDICT
from tasks.report.advice import read_evidence
from tasks.report.comparison import task_section
from tasks.report.corpus import corpus_section
from tasks.report.last_round import last_round
from tasks.report.latex import latex, latex_paragraph, paper_files
from tasks.report.method import Record, method
from tasks.report.outcome import Outcome, read_outcomes
from tasks.report.parts import Figure, Heading, Part, Table, markdown, page, spreadsheet
from tasks.report.plots import loss_plot
from tasks.report.summary import summary
from tasks.report.terminal import verdict_table
from tasks.report.verdict import reasons, verdict


def report_files(
    study: Study, folder: Path, records: Mapping[str, Record]
) -> dict[Path, str | bytes]:
    """The content of each file: the two pages at the top of the run, and the rest in `folder`."""
    outcomes = read_outcomes(study)
    evidence = read_evidence(study)
    opening = verdict(outcomes, evidence)
    parts = [
        Heading(f"Text models for {language_name(study.language)}", 1),
        *([opening] if opening else []),
        *reasons(outcomes, evidence),
        *_sections(study, outcomes),
        *method(study, outcomes, records),
    ]
    contents = {folder / name: content for name, content in paper_files(parts).items()}
    for part in parts:
        if isinstance(part, Figure):
            contents[folder / f"{part.name}.svg"] = part.svg
        elif isinstance(part, Table) and part.name:
            contents[folder / f"{part.name}.tex"] = latex(part)
            contents[folder / f"{part.name}.csv"] = spreadsheet(part)
    if isinstance(opening, Table):
        contents[folder / VERDICT] = verdict_table(opening)
        notes = map(latex_paragraph, opening.notes)
        contents[folder / "verdict.tex"] = "\\par\n".join([latex(opening), *notes])
    elif opening:
        contents[folder / VERDICT] = f"{opening.text}\n"
        contents[folder / "verdict.tex"] = latex_paragraph(opening.text)
    html, text = (study.output / name for name in REPORT_PAGES)
    return contents | {html: page(parts), text: markdown(parts, figures=folder.name)}


def _sections(study: Study, outcomes: Sequence[Outcome]) -> Iterator[Part]:
    yield from last_round(study, outcomes)
    if outcomes:
        yield from summary(outcomes)
    for outcome in outcomes:
        yield from task_section(outcome, study.report_examples)
    yield from _tokenizers(outcomes, study.report_examples)
    if study.bert:
        yield from _pretraining(study.folder.bert)
    if study.corpus:
        yield from corpus_section(study)


def _tokenizers(outcomes: Sequence[Outcome], has_examples: bool) -> Iterator[Part]:
    """The section on tokenizers, which is empty unless some system cuts words into pieces."""
    rows = []
    for outcome in outcomes:
        for system, runs in outcome.runs.items():
            details = runs[0].row["details"]
            if "pieces_per_word" in details:
                figures = (details["pieces_per_word"], details["coverage"]["pieces"])
                cells = (f"{figure:.2f}" for figure in figures)
                example = [details["example"]] if has_examples else []
                rows.append([outcome.title, system, *cells, *example])
    if rows:
        headers = ["Test text", "System", "Pieces per word", "Known words, %"]
        headers += ["Three long words"] if has_examples else []
        yield Heading("Tokenizers")
        yield Table(headers, rows, range(2, 4), "tokenizers")


def _pretraining(folder: Path) -> Iterator[Part]:
    training = read_rows(folder, TRAIN)
    held_out = read_rows(folder, HELD_OUT)
    if training and held_out:
        yield Heading("Pre-training")
        yield loss_plot("mlm_loss", "Masked words", training, held_out)
        if all("nsp_loss" in row for row in held_out):
            yield loss_plot("nsp_loss", "Next sentence", training, held_out)
