"""From the command line, a file or standard input, through a predictor, to standard output."""

import io
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence

from tqdm import tqdm

from bert_flax.files import Path
from bert_flax.progress import Progress
from bert_flax.text import json_object
from tasks.data.unlabelled import StandardInput, checked, count_items, is_json, presumed_text
from tasks.inference.predictor import Given, Predictor, Unit
from tasks.inference.writers import writer

Batches = Iterator[list[Unit]]


def print_predictions(
    predictor: Predictor, texts: Sequence[str], file: Path | None, form: str | None, to: str
) -> None:
    """Label the file, the texts or else standard input, read as `form` and written as `to`."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, and on Windows too
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    write = writer(to, predictor, sys.stdout)
    if file:
        batches = _file_batches(predictor, file, form)
    elif texts:
        batches = predictor.unit_batches(_typed_items(predictor, texts))
    else:
        batches = _piped_batches(predictor, form)
    for units in batches:
        records = predictor.records(units)
        with tqdm.external_write_mode():  # a progress bar may be on the same terminal
            write(units, records)
            sys.stdout.flush()


def typed_texts(texts: Sequence[str]) -> Iterator[str]:
    """The texts on the command line, or else the lines of standard input."""
    if not texts:
        return (line for _, line in StandardInput().lines())
    valid = itertools.starmap(checked, enumerate(texts, 1))
    tidy = (text.rstrip("\r\n").removeprefix("\ufeff") for text in valid)
    return (text for text in tidy if text.strip())


def _typed_items(predictor: Predictor, texts: Sequence[str]) -> Iterable[Given]:
    if predictor.kind.labels_words:  # an entity's offsets count every character
        return (checked(number, text) for number, text in enumerate(texts, 1) if text.strip())
    texts = list(typed_texts(texts))
    # A tab is hard to type, and each shell has its own way.
    is_one_pair = predictor.takes_pairs and len(texts) == 2 and "\t" not in "".join(texts)
    return [texts] if is_one_pair else texts


def _file_batches(predictor: Predictor, path: Path, form: str | None) -> Batches:
    batches = predictor.unit_batches(predictor.items_in(path, form))
    yield from _with_progress(batches, count_items(path, form))


def _piped_batches(predictor: Predictor, form: str | None) -> Batches:
    piped = StandardInput()
    lines = piped.lines()
    if form is None:  # a stream has no name to give its form, and no prose is a JSON record
        first = list(itertools.islice(lines, 1))
        lines = itertools.chain(first, lines)
        form = "jsonl" if first and is_json(first[0][1]) else None
    items: Iterator[Given]
    if form is None:
        items = presumed_text(lines, "Standard input", predictor.labels, predictor.takes_pairs)
    elif form == "text":
        items = (line for _, line in lines)
    elif form == "jsonl":
        items = (json_object(line, f"Standard input:{number}") for number, line in lines)
    else:
        with piped.as_file(form) as path:
            yield from _file_batches(predictor, path, form)
        return
    batches = predictor.unit_batches(items, piped.is_idle)
    yield from batches if sys.stdin.isatty() else _with_progress(batches, None)


def _with_progress(batches: Batches, total: int | None) -> Batches:
    done = 0
    with Progress("predict", total, "items") as progress:
        for units in batches:
            yield units
            progress.advance(units[-1].item + 1 - done)
            done = units[-1].item + 1
