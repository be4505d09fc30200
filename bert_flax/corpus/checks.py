"""Warnings and errors about a finished corpus."""

import logging

from bert_flax.corpus.sources import Source
from bert_flax.corpus.stored import Counts
from bert_flax.corpus.tally import Tally
from bert_flax.errors import UserError

log = logging.getLogger(__name__)


def check_source(source: Source, tally: Tally, splits: list[Counts]) -> None:
    """Warn if the filters dropped most of a source, and refuse one that they emptied."""
    key, kept = f"corpus.sources: `{source.name}`", sum(counts.words for counts in splits)
    if tally.documents == 1 and sum(counts.sentences for counts in splits) >= 200:
        log.warning("%s is one long document. If it is not, set its `documents`.", key)
    if malformed := tally.filters.get("malformed"):
        message = f"{key} has {malformed.dropped:,} malformed record(s): {malformed.examples[0]}"
        if not tally.words:
            raise UserError(message)
        log.warning("%s", message)
    if not tally.words:
        raise UserError(f"{key} is empty: no text in {source.path}.")
    if tally.doubtful.total() > 0.02 * tally.words:
        log.warning(
            "%s has %.0f%% of its words in paragraphs that may be in %s. They are kept, since the "
            "language identifier cannot be sure of them.",
            key,
            100 * tally.doubtful.total() / tally.words,
            " or ".join(f"`{code}`" for code, _ in tally.doubtful.most_common(2)),
        )
    if 2 * kept >= tally.words:
        return
    name = max(tally.filters, key=lambda name: tally.filters[name].words)
    message = f"{key} loses {1 - kept / tally.words:.0%} of its words, mostly to the filter {name}"
    if name == "language":
        found = ", ".join(code for code, _ in tally.languages.most_common(3))
        message += f" (it seems to be in {found}: is `language` right?)"
    switch = "corpus.remove_overlap: []" if name == "overlap" else f"corpus.clean.{name}: false"
    message += f". `{switch}` turns it off."
    if not kept and "duplicates" not in name:  # a source that repeats another costs nothing
        raise UserError(message)
    log.warning("%s", message)


def check_split(train: Counts, valid: Counts, wanted: float, read: int) -> None:
    """Refuse a corpus with an empty split. `read` counts the documents before cleaning."""
    if not valid.documents and train.documents > 1:
        raise UserError(
            f"corpus.sources: the {train.documents:,} documents are too few, or too much alike, "
            "to hold any out. Add text, or split it into more documents."
        )
    if not valid.documents and read > 1:
        raise UserError(
            f"corpus.sources: of {read:,} documents the filters leave only one, so none can be "
            "held out. The others are duplicates or were dropped: see `corpus.clean`."
        )
    if not (train.documents and valid.documents):
        raise UserError(
            "corpus.sources: all the text is one document, so none can be held out, and no "
            "sentence can be drawn from another. Put a blank line between documents, or set "
            "`documents: line` on the source if each line is one."
        )
    if (share := valid.words / (train.words + valid.words)) > max(0.1, 3 * wanted):
        log.warning(
            "corpus: the documents are so few that %.0f%% of the words are held out.", 100 * share
        )
