"""The method of a paper, written from what a run has recorded."""

from collections.abc import Iterator, Sequence

from tasks.report.method import evaluation, pretraining, systems
from tasks.report.method.facts import Facts, settings_table
from tasks.report.outcome import Outcome
from tasks.report.parts import Heading, Method, Paragraph, Part


def method(facts: Facts, outcomes: Sequence[Outcome]) -> Iterator[Part]:
    paragraphs = (
        pretraining.corpus_and_vocabulary(facts),
        pretraining.encoder(facts),
        pretraining.embeddings(facts),
        evaluation.data(facts, outcomes),
        *(systems.system(setup, outcomes) for setup in facts.systems),
        evaluation.tests(facts, outcomes),
        evaluation.software(facts),
    )
    yield Heading("Method")
    yield from (Method(pieces) for pieces in map(list, paragraphs) if pieces)
    yield settings_table(facts)
    yield Paragraph(
        "report/ has this as method.tex, and the works that it cites as references.bib."
    )
