"""Labelling new text with any model that can `decode`: a run's system, or a bundle."""

import abc
import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import regex

from bert_flax import files, text
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from tasks.data.archive import Kept, folder_items, keeping
from tasks.data.conllu import Forms, Sentence
from tasks.data.fields import Columns
from tasks.inference.calibration import Calibration
from tasks.inference.model import Labeller, Prediction
from tasks.inference.names import Names
from tasks.kinds import Kind, kind_named
from tasks.kinds.context import in_context
from tasks.kinds.example import ColumnsError, Example, Inputs, plain, split_pair
from tasks.kinds.kind import Quote

if TYPE_CHECKING:
    from tasks.inference.segment.segmenter import Cutter, Word

log = logging.getLogger(__name__)

VERSION = 1
FILE = "predictor.json"
LABELLED_FILE = "labelled.json"

Given = str | Sequence[str] | Mapping[str, Any] | Kept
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
    task: str = ""
    kept: Mapping[str, Any] = {}  # the item's fields that its record gets

    def quote(self, start: int, end: int) -> Quote:
        """These words as they were written."""
        from bert_flax.language import single_spaced

        first = self.words[start].start
        last = self.words[end - 1].end
        return Quote(unicodedata.normalize("NFC", single_spaced(self.raw[first:last])), first, last)


class BasePredictor(abc.ABC):
    """Items go in, and records come out."""

    @property
    @abc.abstractmethod
    def tasks(self) -> "Mapping[str, Predictor]": ...

    @abc.abstractmethod
    def records(self, units: Sequence[Unit]) -> list[Record]:
        """A record for each unit."""

    @abc.abstractmethod
    def cut(self, item: Given, index: int, where: str) -> list[Unit]: ...

    @abc.abstractmethod
    def reader(self, form: str) -> "Predictor":
        """The task whose way of reading a file in this form suits them all."""

    def only(self, task: str) -> "Predictor":
        if task not in self.tasks:
            raise UserError(f"This model has no task `{task[:40]}`. {suggestion(task, self.tasks)}")
        return self.tasks[task]

    def __call__(self, items: Given | Iterable[Given], keep: Sequence[str] = ()) -> list[Record]:
        """A record for each text or, if words are labelled, each sentence. A blank text has none.

        An item is raw text, a pair of texts, a sentence already cut into words, or a record. Of
        such a record, the fields in `keep` are copied into the answers.
        """
        batches = self.unit_batches(items, keep, room=_FULL_BATCH)
        return [record for batch in batches for record in self.records(batch)]

    def stream(self, items: Given | Iterable[Given], keep: Sequence[str] = ()) -> Iterator[Record]:
        """The same records, with only a batch of them in memory."""
        return itertools.chain.from_iterable(map(self.records, self.unit_batches(items, keep)))

    def items_in(
        self, file: str | os.PathLike[str], form: str | None = None, keep: Sequence[str] = ()
    ) -> Iterator[Given]:
        """The items of a file or a folder, with labels or without.

        `form` and `keep` are as for `predict --from` and `--keep`. Without a form the file's suffix
        names it, and a file with no known suffix has a text on each line.
        """
        from tasks.data.unlabelled import named_form, presumed_text, read_items

        def read(path: Path, column: str | int | None) -> Iterator[Given]:
            task = self.reader(named_form(path, form))

            def items(columns: Columns) -> Iterator[Given]:
                return read_items(path, task.kind, columns, task.labels, form, keep, is_folder)

            if named_form(path, form) in ("text", "conll", "conllu"):
                plain = items(task.columns)
                if form or named_form(path, form) != "text":
                    return plain
                return presumed_text(text.lines(path), str(path), task.labels, task.takes_pairs)
            return items(Columns(text=column)) if column else self._by_own_columns(path, items)

        self.check_keep(keep)
        path = Path(file)
        is_folder = path.is_dir()
        return folder_items(path, read, bool(form), keep) if is_folder else read(path, None)

    def _by_own_columns(
        self, path: Path, read: Callable[[Columns], Iterator[Given]]
    ) -> Iterator[Given]:
        """The items of a file in which the tasks' `columns` find one text between them."""
        from bert_flax.corpus.formats.tabular import peek

        named = {(t.columns.text, t.columns.text_pair): t.columns for t in self.tasks.values()}
        if len(named) == 1:
            return read(*named.values())
        readings = {}
        errors = []
        for columns in named.values():
            try:
                start, items = peek(read(columns), 1)
                readings[repr(start)] = items
            except UserError as error:
                errors.append(error)
        if len(readings) > 1:
            raise UserError(f"{path}: the tasks read different columns of it. Name one --task.")
        if not readings:
            raise errors[0]
        return next(iter(readings.values()))

    def check_keep(self, names: Sequence[str]) -> None:
        schemas = (task.kind.record_schema for task in self.tasks.values())
        taken = {name for schema in schemas for name in schema.model_fields} - {"text"}
        for name in taken.intersection(names):
            raise UserError(f"`{name}` cannot be kept: the answers have a field of that name.")

    def units(self, item: Given, index: int, *, in_stream: bool = False) -> Iterator[Unit]:
        """One of a request's `texts`, or an item of a stream, checked and cut into units.

        A sentence that the model cannot take fails a request, but must not stop a whole stream.
        """
        where = f"Item {index + 1}" if in_stream else f"texts[{index}]"
        kept = item if isinstance(item, Kept) else None
        tasks = self.tasks
        for unit in self.cut(kept.item if kept else item, index, where):
            try:
                tasks[unit.task].kind.check_item(unit.inputs, where)
            except UserError as error:
                if not in_stream:
                    raise
                start = " ".join(unit.inputs)[:40]
                log.warning("%s It starts `%s`, and has no record.", error, start)
            else:
                yield unit._replace(kept=kept.fields) if kept else unit

    def unit_batches(
        self,
        items: Any,
        keep: Sequence[str] = (),
        is_idle: Callable[[], bool] = lambda: False,
        room: int = _FIRST_BATCH,
    ) -> Iterator[list[Unit]]:
        """Batches for `records`. One ends early if the next item would have to be waited for."""
        if hasattr(items, "columns"):  # a data frame, which would give its columns' names
            raise UserError("Pass a table's column of texts, or its rows as records.")
        keep = [keep] if isinstance(keep, str) else keep
        self.check_keep(keep)
        most = _FULL_BATCH
        is_large = any(getattr(t.model, "wants_large_batches", False) for t in self.tasks.values())
        if is_large:
            room = most = _LARGE_BATCH
        batch: list[Unit] = []
        size = 0
        given = keeping([items] if isinstance(items, str | Mapping) else items, keep)
        for index, item in enumerate(given):
            for unit in self.units(item, index, in_stream=True):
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


@dataclasses.dataclass(frozen=True)
class Predictor(BasePredictor):
    """One task's."""

    model: Labeller
    kind: Kind
    labels: list[str]
    language: str
    takes_pairs: bool
    calibration: Calibration
    cutter: "Callable[[], Cutter]"  # it may have to be learnt, and only raw text needs it
    columns: Columns = dataclasses.field(default_factory=Columns)  # of the task's files
    task: str = ""
    system: str = ""  # in a bundle, the one that was fitted
    bundle: str = ""  # the name of its folder
    is_one_of_several: bool = False  # if so, its records name their task
    names: Names | None = None
    labelled: Callable[[], Collection[str]] = tuple  # the `fingerprints` of the task's items

    @classmethod
    def load(cls, folder: Path, model: Labeller, **others: Any) -> Self:
        """What `save` wrote to a bundle. Its checksums have shown that the files are whole."""

        @functools.cache
        def cutter() -> "Cutter":
            from tasks.inference.segment.segmenter import Cutter

            return Cutter.load(folder)

        def labelled() -> Collection[str]:
            if not (folder / LABELLED_FILE).exists():
                log.warning("This bundle does not know what is labelled. Write it again.")
                return ()
            return files.read_json(folder / LABELLED_FILE, version=VERSION)["hashes"].split()

        about = files.read_json(folder / FILE, version=VERSION)
        about.pop("numbered_labels", None)  # older bundles have it
        others |= {"calibration": Calibration.load(folder), "cutter": cutter, "labelled": labelled}
        about |= {"kind": kind_named(about["kind"]), "columns": Columns(**about["columns"])}
        about["names"] = Names(about["names"]) if "names" in about else None
        if about["kind"].labels_words:
            cutter()  # or a server's first request would wait for it
        return cls(model, **others, **about)

    def save(self, folder: Path) -> None:
        """Everything but the model."""
        names = "labels", "language", "takes_pairs"
        about = {"kind": self.kind.name, **{name: getattr(self, name) for name in names}}
        about["columns"] = self.columns.model_dump(exclude_none=True)
        if self.names:
            about["names"] = self.names.types
        files.write_json(folder / FILE, about, version=VERSION)
        hashes = " ".join(sorted(self.labelled()))
        files.write_json(folder / LABELLED_FILE, {"hashes": hashes}, version=VERSION)
        self.calibration.save(folder)
        if self.kind.labels_words:
            self.cutter().save(folder)

    @property
    def tasks(self) -> "Mapping[str, Predictor]":
        return {self.task: self}

    @property
    def example(self) -> list[str]:
        """The text or texts of a sample item, for model cards and the API's page."""
        return self.kind.example_texts(self.takes_pairs)

    def reader(self, form: str) -> "Predictor":
        return self

    def cut(self, item: Given, index: int, where: str) -> list[Unit]:
        if isinstance(item, Mapping):
            item = self._item_of(item, where)
        unit = functools.partial(Unit, index, task=self.task)
        if isinstance(item, str) or not isinstance(item, Iterable):
            raw = text.string(item, where)
            if self.kind.labels_words:
                sentences = list(self.cutter()(raw))
                document = in_context(tuple(word.form for word in words) for words in sentences)
                pairs = zip(document, sentences, strict=True)
                return [unit(inputs, raw, words) for inputs, words in pairs]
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
            return [unit(inputs, " ".join(parts), _spaced(parts), source)] if parts else []
        if not any(map(_VISIBLE.search, parts)):
            return []
        if len(parts) != (2 if self.takes_pairs else 1):
            wanted = (
                "two texts, separated by a tab or in a list" if self.takes_pairs else "one text"
            )
            raise UserError(f"{where}: this task takes {wanted}.")
        return [unit(self.kind.from_texts(inputs, where))]

    def _item_of(self, record: Mapping[str, Any], where: str) -> Given:
        """Its sender may not know the config, so the usual names serve as well as the task's."""
        from tasks.data.unlabelled import item_of

        for columns in (self.columns, Columns()):
            with contextlib.suppress(ColumnsError):
                return item_of(record, self.kind, columns, where)
        present = ", ".join(record)[:200] or "no fields"
        raise UserError(f"{where}: no field `text`; the record has {present}.")

    def records(self, units: Sequence[Unit]) -> list[Record]:
        predictions = self.model.decode([unit.inputs for unit in units]) if units else []
        return self.records_of(units, predictions)

    def records_of(self, units: Sequence[Unit], predictions: Sequence[Prediction]) -> list[Record]:
        inputs = [unit.inputs for unit in units]
        scores = self.calibration.scores(self.kind, self.labels, predictions, inputs)
        margin = {} if self.calibration.margin is None else {"margin": self.calibration.margin}
        task = {"task": self.task} if self.is_one_of_several else {}
        records = []
        for unit, prediction, (score, of_spans) in zip(units, predictions, scores, strict=True):
            labels = prediction.labels
            if self.names:
                labels, of_spans = self.names.over(unit.inputs, labels, of_spans)
            record = {"index": unit.item, **task, **unit.kept}
            if unit.words:
                record |= {"char_start": unit.words[0].start, "char_end": unit.words[-1].end}
            example = Example(unit.inputs, labels)
            record |= self.kind.encode(example)
            record |= self.kind.extra_fields(example, unit.quote, of_spans)
            records.append({**record, "score": score, **margin})
        return records


class Predictors(BasePredictor):
    """Several tasks, each of which labels the items that it can take."""

    def __init__(self, tasks: Mapping[str, Predictor]) -> None:
        self._tasks = tasks

    @property
    def tasks(self) -> Mapping[str, Predictor]:
        return self._tasks

    def reader(self, form: str) -> Predictor:
        has_words = form.startswith("conll")

        def misfit(task: Predictor) -> tuple[bool, ...]:
            kind = task.kind
            return kind.labels_words != has_words, not kind.takes_raw_text, task.takes_pairs

        return min(self._tasks.values(), key=misfit)

    def cut(self, item: Given, index: int, where: str) -> list[Unit]:
        """A list is a pair if some task takes pairs, and otherwise a sentence's words."""
        tasks = list(self._tasks.values())
        if isinstance(item, list | tuple) and len(item) == 1 and not isinstance(item, Forms):
            (item,) = item
        if isinstance(item, str):
            tasks = [task for task in tasks if not task.takes_pairs] or tasks
        elif isinstance(item, list | tuple):
            is_pair = len(item) == 2 and not isinstance(item, Forms)
            for_pairs = [task for task in tasks if task.takes_pairs and is_pair]
            tasks = for_pairs or [task for task in tasks if task.kind.labels_words] or tasks
        units = []
        errors = []
        for task in tasks:
            try:
                units += task.cut(item, index, where)
            except UserError as error:
                errors.append(error)
        if len(errors) == len(tasks):
            raise errors[0]
        return units

    def records(self, units: Sequence[Unit]) -> list[Record]:
        by_task = {
            name: iter(task.records([unit for unit in units if unit.task == name]))
            for name, task in self._tasks.items()
        }
        return [next(by_task[unit.task]) for unit in units]


def _spaced(words: Sequence[str]) -> "list[Word]":
    """Where the words lie once they are joined by single spaces."""
    from tasks.inference.segment.segmenter import Word

    starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    return [Word(word, at, at + len(word)) for word, at in zip(words, starts, strict=False)]
