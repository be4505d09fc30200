"""From a task file of any supported form to its examples."""

import logging
from collections.abc import Sequence

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.columns import Columns
from tasks.datasets.forms.dispatch import read_labelled
from tasks.datasets.forms.sentences import have_language_prefixes, without_language_prefix
from tasks.kinds import Kind
from tasks.labels.example import Example, Inputs
from tasks.labels.names import is_missing
from tasks.labels.records import NoLabels, Record, WarningCounts
from tasks.labels.spans import SpanWords
from tasks.labels.visible import plain

log = logging.getLogger(__name__)


def read_examples(
    path: Path,
    kind: Kind,
    columns: Columns | None = None,
    names: Sequence[str] = (),
    *,
    need_inputs: bool = True,
) -> list[Example]:
    """The examples of a labelled file, with any warnings logged.

    Labels that are numbers get their `names`, and entities are converted to IOB2. If `need_inputs`
    is false, JSON records may hold labels alone.
    """
    tally = WarningCounts()
    records = read_labelled(path, kind, columns or Columns(), tally, need_inputs=need_inputs)
    examples = examples_of(path, records, kind, names, tally)
    for warning in tally.warnings():
        log.warning("%s", warning)
    return examples


def examples_of(
    path: Path, records: list[Record], kind: Kind, names: Sequence[str], tally: WarningCounts
) -> list[Example]:
    """The examples in the `records` of the file at `path`, with their texts made `plain`."""
    if records and not kind.several_labels and all(is_missing(r.fields["label"]) for r in records):
        raise NoLabels(f"{records[0].where}: this row has no label, and nor has any other.")
    examples = list(kind.examples(records, names, tally))
    if kind.labels_words and have_language_prefixes([words for words, _ in examples]):
        examples = [Example(without_language_prefix(words), tags) for words, tags in examples]
    if not examples:
        raise UserError(f"{path} has no examples.")
    return [Example(_plain(inputs), labels) for inputs, labels in examples]


def _plain(inputs: Inputs) -> Inputs:
    return inputs if isinstance(inputs, SpanWords) else tuple(map(plain, inputs))
