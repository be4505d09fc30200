"""Labelling new text with any model that can `decode`: a run's system, or a bundle."""

import dataclasses
import functools
import itertools
import logging
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import regex

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.conllu import Forms, Sentence
from tasks.data.fields import Columns
from tasks.inference.calibration import Calibration
from tasks.inference.model import Labeller
from tasks.kinds import Kind, kind_named
from tasks.kinds.context import in_context
from tasks.kinds.example import Example, Inputs, plain, split_pair
from tasks.kinds.kind import Quote

if TYPE_CHECKING:
    from tasks.data.unlabelled import Item
    from tasks.inference.segment.segmenter import Cutter, Word

log = logging.getLogger(__name__)

VERSION = 1
FILE = "predictor.json"

Given = str | Sequence[str] | Mapping[str, Any]
Record = dict[str, Any]

_VISIBLE = regex.compile(r"[^\s\p{Cc}\p{Default_Ignorable_Code_Point}]")
_MOST_UNITS = 10_000  # in a batch, which is also how far pooled Flair embeddings remember
# In characters, since not every script has spaces. A stream's first batch is small, to answer soon.
_FIRST_BATCH = 4_000
_FULL_BATCH = 256_000
_LARGE_BATCH = 5_000_000


class Unit(NamedTuple):
    """What the model labels at once: a text, a pair or a sentence."""

    item: int  # the index of the item that it is from
    inputs: Inputs
    raw: str = ""  # the text that a sentence's words lie in
    words: "Sequence[Word]" = ()
    source: Sentence | None = None  # if it is from a CoNLL-U file

    def quote(self, start: int, end: int) -> Quote:
        """These words as they were written."""
        from bert_flax.language import single_spaced

        first = self.words[start].start
        last = self.words[end - 1].end
        return Quote(unicodedata.normalize("NFC", single_spaced(self.raw[first:last])), first, last)


@dataclasses.dataclass(frozen=True)
class Predictor:
    model: Labeller
    kind: Kind
    labels: list[str]
    language: str
    takes_pairs: bool
    calibration: Calibration
    cutter: "Callable[[], Cutter]"  # it may have to be learnt, and only raw text needs it
    columns: Columns = dataclasses.field(default_factory=Columns)  # of the task's files

    @classmethod
    def load(cls, folder: Path, model: Labeller) -> Self:
        """The predictor that `save` wrote to the folder, with `model` as its model."""

        @functools.cache
        def cutter() -> "Cutter":
            from tasks.inference.segment.segmenter import Cutter

            return Cutter.load(folder)

        about = files.read_json(folder / FILE, version=VERSION)
        about.pop("numbered_labels", None)  # older bundles have it
        calibration = Calibration.load(folder)
        try:
            about |= {"kind": kind_named(about["kind"]), "columns": Columns(**about["columns"])}
            predictor = cls(model, calibration=calibration, cutter=cutter, **about)
        except (KeyError, TypeError, ValueError):
            raise files.Damaged(f"{folder / FILE} is damaged.") from None
        if predictor.kind.labels_words:
            cutter()  # a damaged file should stop a server from starting
        return predictor

    def save(self, folder: Path) -> None:
        """Everything but the model."""
        names = "labels", "language", "takes_pairs"
        about = {"kind": self.kind.name, **{name: getattr(self, name) for name in names}}
        about["columns"] = self.columns.model_dump(exclude_none=True)
        files.write_json(folder / FILE, about, version=VERSION)
        self.calibration.save(folder)
        if self.kind.labels_words:
            self.cutter().save(folder)

    @property
    def example(self) -> list[str]:
        """The text or texts of a sample item, for model cards and the API's page."""
        return self.kind.example_texts(self.takes_pairs)

    def __call__(self, items: str | Iterable[Given]) -> list[Record]:
        """A record for each text or, if words are labelled, each sentence. A blank text has none.

        An item is raw text, a pair of texts, a sentence already cut into words, or a record.
        """
        batches = self._batches(items, _FULL_BATCH, lambda: False)
        return [record for batch in batches for record in self.records(batch)]

    def stream(self, items: str | Iterable[Given]) -> Iterator[Record]:
        """The same records, with only a batch of them in memory."""
        return itertools.chain.from_iterable(map(self.records, self.unit_batches(items)))

    def unit_batches(
        self, items: str | Iterable[Given], is_idle: Callable[[], bool] = lambda: False
    ) -> Iterator[list[Unit]]:
        """The items' units, in batches for `records`.

        A batch ends early if `is_idle` says that the next item would have to be waited for.
        """
        return self._batches(items, _FIRST_BATCH, is_idle)

    def items_in(self, file: str | os.PathLike[str], form: str | None = None) -> "Iterator[Item]":
        """The items of a file, with labels or without.

        `form` is as for `predict --from`. Without it the file's suffix names the form, and a file
        with no known suffix has a text on each line.
        """
        from tasks.data.unlabelled import named_form, presumed_text, read_items

        path = Path(file)
        items = read_items(path, self.kind, self.columns, self.labels, form)
        if form is None and named_form(path, form) == "text":
            return presumed_text(text.lines(path), str(path), self.labels, self.takes_pairs)
        return items

    def units(self, item: Given, index: int, *, skips_too_long: bool = False) -> Iterator[Unit]:
        """The item, checked and cut into units. Its `index` counts from 0.

        A sentence that the model cannot take fails a request, but must not stop a whole stream.
        """
        where = f"Item {index + 1}"
        for unit in self._cut(item, index, where):
            try:
                self.kind.check_item(unit.inputs, where)
            except UserError as error:
                if not skips_too_long:
                    raise
                start = " ".join(unit.inputs)[:40]
                log.warning("%s It starts `%s`, and has no record.", error, start)
            else:
                yield unit

    def _cut(self, item: Given, index: int, where: str) -> list[Unit]:
        if isinstance(item, Mapping):
            from tasks.data.unlabelled import item_of

            item = item_of(item, self.kind, self.columns, where)
        if isinstance(item, str) or not isinstance(item, Iterable):
            raw = text.string(item, where)
            if self.kind.labels_words:
                sentences = list(self.cutter()(raw))
                document = in_context(tuple(word.form for word in words) for words in sentences)
                pairs = zip(document, sentences, strict=True)
                return [Unit(index, inputs, raw, words) for inputs, words in pairs]
            parts: Sequence[str] = [raw]
        else:
            parts = [text.string(part, where) for part in item]
        if self.takes_pairs and len(parts) == 1:
            line = parts[0].rstrip("\t")  # as a spreadsheet ends a row with empty cells
            parts = line.split("\t") if "\t" in line else split_pair(line)
        inputs = tuple(map(plain, parts))
        if self.kind.labels_words:
            source = None
            if isinstance(item, Forms):
                source = item.sentence
                inputs = item.in_context or inputs
            return [Unit(index, inputs, " ".join(parts), _spaced(parts), source)] if parts else []
        if not any(map(_VISIBLE.search, parts)):
            return []
        if len(parts) != (2 if self.takes_pairs else 1):
            wanted = "two texts, separated by a tab" if self.takes_pairs else "one text"
            raise UserError(f"{where}: this task takes {wanted}.")
        return [Unit(index, self.kind.from_texts(inputs, where))]

    def records(self, units: Sequence[Unit]) -> list[Record]:
        """A record for each unit, from one call of the model."""
        predictions = self.model.decode([unit.inputs for unit in units]) if units else []
        scores = self.calibration.scores(self.kind, self.labels, predictions)
        margin = {} if self.calibration.margin is None else {"margin": self.calibration.margin}
        records = []
        for unit, prediction, (score, of_spans) in zip(units, predictions, scores, strict=True):
            example = Example(unit.inputs, prediction.labels)
            fields = self.kind.encode(example)
            fields = fields | self.kind.extra_fields(example, unit.quote, of_spans)
            records.append({"index": unit.item, **fields, "score": score, **margin})
        return records

    def _batches(
        self, items: str | Iterable[Given], room: int, is_idle: Callable[[], bool]
    ) -> Iterator[list[Unit]]:
        if hasattr(items, "columns"):  # a data frame, which would give its columns' names
            raise UserError("Pass a table's column of texts, or its rows as records.")
        most = _FULL_BATCH
        is_large = getattr(self.model, "wants_large_batches", False)
        if is_large:
            room = most = _LARGE_BATCH
        batch: list[Unit] = []
        size = 0
        for index, item in enumerate([items] if isinstance(items, str | Mapping) else items):
            for unit in self.units(item, index, skips_too_long=True):
                batch.append(unit)
                size += sum(map(len, unit.inputs)) + len(unit.inputs)
                if size >= room or len(batch) == _MOST_UNITS:
                    yield batch
                    batch = []
                    size = 0
                    room = min(8 * room, most)
            if batch and not is_large and is_idle():
                yield batch
                batch = []
                size = 0
        if batch:
            yield batch


def _spaced(words: Sequence[str]) -> "list[Word]":
    """Where the words lie once they are joined by single spaces."""
    from tasks.inference.segment.segmenter import Word

    starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    return [Word(word, at, at + len(word)) for word, at in zip(words, starts, strict=False)]
