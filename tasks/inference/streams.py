"""From the command line, a file or standard input, through a predictor, to standard output."""

import io
import itertools
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tqdm import tqdm

from bert_flax.files import Path
from bert_flax.progress import NOTICE, Progress
from bert_flax.text import json_object
from tasks.data.unlabelled import (
    TOOLS,
    StandardInput,
    checked,
    count_items,
    is_json,
    presumed_text,
)
from tasks.inference.annotation import labelling_config
from tasks.inference.predictor import BasePredictor, Given, Predictor, Unit
from tasks.inference.suggesting import suggestions
from tasks.inference.writers import Batch, writer

log = logging.getLogger(__name__)

Batches = Iterator[list[Unit]]


class Input(NamedTuple):
    """What is to be labelled: the file or folder, the texts, or else standard input."""

    file: Path | None
    texts: Sequence[str]
    form: str | None
    keep: Sequence[str]

    def batches(self, predictor: BasePredictor) -> Batches:
        if self.file:
            return self._of_file(predictor, self.file)
        if self.texts:
            return predictor.unit_batches(_typed_items(predictor, self.texts), self.keep)
        return self._piped(predictor)

    def _of_file(self, predictor: BasePredictor, path: Path) -> Batches:
        batches = predictor.unit_batches(predictor.items_in(path, self.form, self.keep))
        yield from _with_progress(batches, None if path.is_dir() else count_items(path, self.form))

    def _piped(self, predictor: BasePredictor) -> Batches:
        piped = StandardInput()
        lines = piped.lines()
        form = self.form
        if form is None:  # a stream has no name to give its form, and no prose is a JSON record
            first = list(itertools.islice(lines, 1))
            lines = itertools.chain(first, lines)
            form = "jsonl" if first and is_json(first[0][1]) else None
        items: Iterator[Given]
        if form is None:
            task = predictor.reader("text")
            items = presumed_text(lines, "Standard input", task.labels, task.takes_pairs)
        elif form == "text":
            items = (line for _, line in lines)
        elif form == "jsonl":
            items = (json_object(line, f"Standard input:{number}") for number, line in lines)
        else:
            with piped.as_file("json" if form in TOOLS else form) as path:
                yield from self._of_file(predictor, path)
            return
        batches = predictor.unit_batches(items, self.keep, piped.is_idle)
        yield from batches if sys.stdin.isatty() else _with_progress(batches, None)


def print_predictions(predictor: BasePredictor, given: Input, to: str) -> None:
    batches = given.batches(predictor)
    labelled = (list(zip(units, predictor.records(units), strict=True)) for units in batches)
    _print(predictor, labelled, to)


def print_suggestions(predictor: Predictor, given: Input, count: int, to: str) -> None:
    def chosen() -> Iterator[Batch]:  # lazily, so that a wrong `to` is refused before the reading
        best = suggestions(predictor, given.batches(predictor), count)
        yield best
        if len(best) < count:
            log.warning("Only %d items are not labelled yet.", len(best))

    _print(predictor, chosen(), to)


def _print(predictor: BasePredictor, batches: Iterable[Batch], to: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, and on Windows too
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    for chunk in writer(to, predictor)(batches):
        with tqdm.external_write_mode():  # a progress bar may be on the same terminal
            sys.stdout.write(chunk)
            sys.stdout.flush()
    if to == "label-studio":
        config = labelling_config(predictor.reader("text"))
        log.log(NOTICE, "Give the Label Studio project this labelling config:\n%s", config)


def typed_texts(texts: Sequence[str]) -> Iterator[str]:
    """The texts on the command line, or else the lines of standard input."""
    if not texts:
        return (line for _, line in StandardInput().lines())
    valid = itertools.starmap(checked, enumerate(texts, 1))
    tidy = (text.rstrip("\r\n").removeprefix("\ufeff") for text in valid)
    return (text for text in tidy if text.strip())


def _typed_items(predictor: BasePredictor, texts: Sequence[str]) -> Iterable[Given]:
    tasks = predictor.tasks.values()
    if any(task.kind.labels_words for task in tasks):  # an entity's offsets count every character
        return (checked(number, text) for number, text in enumerate(texts, 1) if text.strip())
    texts = list(typed_texts(texts))
    # A tab is hard to type, and each shell has its own way.
    takes_pairs = all(task.takes_pairs for task in tasks)
    return [texts] if takes_pairs and len(texts) == 2 and "\t" not in "".join(texts) else texts


def _with_progress(batches: Batches, total: int | None) -> Batches:
    done = 0
    with Progress("predict", total, "items") as progress:
        for units in batches:
            yield units
            progress.advance(units[-1].item + 1 - done)
            done = units[-1].item + 1
