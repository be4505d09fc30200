"""Labelling new text with a system that a run has fitted."""

import dataclasses
import functools
import itertools
import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bert_flax import text
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.language import Language
from bert_flax.language.characters import single_spaced
from tasks.datasets.catalogue import BENCHMARKS
from tasks.datasets.columns import Columns
from tasks.datasets.task import Task, TaskConfig
from tasks.datasets.unlabelled import Item, item_of, read_items
from tasks.labels.example import Example, Inputs
from tasks.segmentation.segmenter import Segmenter, Word
from tasks.segmentation.stored import learn_segmenter, load_segmenter
from tasks.study.config import Study
from tasks.study.evaluation import read_scores
from tasks.study.layout import Result
from tasks.study.records import Records, Status
from tasks.study.run import all_stages
from tasks.study.stage import Stage
from tasks.systems.system import Fitted, Workspace

log = logging.getLogger(__name__)

Given = str | Sequence[str] | Mapping[str, Any]

_AT_ONCE = 10_000  # items; also as far as a pooled memory reaches


class _Unit(NamedTuple):
    """What the model labels at once: a text, a pair or a sentence."""

    inputs: Inputs
    raw: str = ""  # the text that the `words` were cut from, if they were
    words: Sequence[Word] = ()

    def quote(self, start: int, end: int) -> str:
        """These words as they were written."""
        if not self.words:
            return " ".join(self.inputs[start:end])
        written = self.raw[self.words[start].start : self.words[end - 1].end]
        return unicodedata.normalize("NFC", single_spaced(written))


@dataclasses.dataclass(frozen=True)
class Predictor:
    _fitted: Fitted
    _task: TaskConfig
    _split: SentenceSplitter
    _segmenter: Callable[[], Segmenter]  # it may have to be learnt, and only raw text needs it
    _takes_pairs: bool
    _labels: list[str]

    def __call__(self, items: str | Iterable[Given]) -> list[dict[str, Any]]:
        """A record for each text or, if words are labelled, for each sentence.

        An item is raw text, a pair of texts, a sentence already cut into words, or a record.
        """
        if hasattr(items, "columns"):  # a data frame, which would give its columns' names
            raise UserError("Pass a table's column of texts, or its rows as records.")
        return list(self.stream([items] if isinstance(items, str | Mapping) else items))

    def stream(self, items: Iterable[Given]) -> Iterator[dict[str, Any]]:
        kind = self._task.kind
        numbered = ((n, one) for n, item in enumerate(items) for one in self._inputs(n + 1, item))
        while batch := list(itertools.islice(numbered, _AT_ONCE)):
            answers = self._fitted.predict([unit.inputs for _, unit in batch])
            for (index, unit), labels in zip(batch, answers, strict=True):
                example = Example(unit.inputs, labels)
                extra = kind.extra_fields(example, unit.quote)
                yield {"index": index, **kind.encode(example), **extra}

    def items_in(self, path: Path) -> Iterator[Item]:
        """Any form of task file, with labels or without, or else a text on each line."""
        numbers = map(str, range(len(self._task.labels)))
        return read_items(path, self._task.kind, self._columns, {*self._labels, *numbers})

    @property
    def _columns(self) -> Columns:
        benchmark = BENCHMARKS.get(self._task.benchmark or "")
        return benchmark.columns if benchmark else self._task.columns

    def _inputs(self, number: int, item: Given) -> list[_Unit]:
        def tidy(parts: Iterable[str]) -> Inputs:
            return tuple(unicodedata.normalize("NFC", text.string(part, where)) for part in parts)

        where = f"Item {number}"
        if isinstance(item, Mapping):
            item = item_of(item, self._task.kind, self._columns, where)
        is_one = isinstance(item, str) or not isinstance(item, Iterable)
        item = text.string(item, where) if is_one else tidy(item)
        if self._task.kind.labels_words:
            if not isinstance(item, str):
                return [_Unit(item)] if item else []
            sentences = self._segmenter().sentences(item, self._split)
            return [_Unit(tuple(w.form for w in words), item, words) for words in sentences]
        if isinstance(item, str):
            item = item.split("\t") if self._takes_pairs else [item]
        if len(item) != 1 + self._takes_pairs:
            wanted = "two texts, parted by a tab" if self._takes_pairs else "one text"
            raise UserError(f"{where}: this task takes {wanted}.")
        return [_Unit(tidy(item))]


def open_predictor(study: Study, system: str, task: str, seed: int | None) -> Predictor:
    """Without a seed, the finished one that is best on dev."""
    for what, name, known in (("system", system, study.systems), ("task", task, study.tasks)):
        if name not in known:
            raise UserError(f"The config has no {what} `{name}`. {suggestion(name, known)}")
    if task not in (able := study.tasks_of(study.systems[system])):
        raise UserError(f"`{system}` does not do `{task}`, only: {', '.join(able) or 'nothing'}.")
    seeds = study.seeds_of(study.systems[system])
    names = [Result(system, task, one).stage for one in seeds if seed in (None, one)]
    wanted = [stage for stage in all_stages(study) if stage.name in names]
    records = Records(study.output)
    states = {stage.name: _status(records, stage) for stage in wanted}
    done = [name for name, status in states.items() if status.state == "done"]
    if not (kept := [name for name in done if study.folder.result(name).model.exists()]):
        reason = next((s.detail for s in states.values() if s.detail), "`bert-flax run` fits it")
        if done:
            reason = f"its model/ is gone. Remove {study.output / done[0]}, and run again"
        elif not wanted:
            reason = f"its seeds are {', '.join(map(str, seeds))}"
        which = "" if seed is None else f" with seed {seed}"
        raise UserError(f"There is no fitted `{system}` for `{task}`{which}: {reason}.")

    for status in states.values():
        if status.state == "damaged":
            log.warning("%s. Another seed is used instead.", status.detail)

    config = study.tasks[task]
    best = max(kept, key=lambda name: read_scores(study, name)["dev"][config.kind.headlines[0]])
    model = study.folder.result(best).model
    try:
        fitted = study.systems[system].load(model, Workspace(study.output))
    except FileNotFoundError as error:  # the first release recorded nothing of a model's files
        remedy = f"Remove {model.parent}, and run again."
        raise UserError(f"{error.filename} is missing. {remedy}") from None
    rules = study.corpus.sentences if study.corpus else SentenceConfig()
    stored = Task.open(study.folder.task(task))

    @functools.cache
    def segmenter() -> Segmenter:
        return load_segmenter(model) or learn_segmenter(study.language, config, stored)

    sample = "\n".join(" ".join(example.inputs) for example in stored.train[:1000])
    split = SentenceSplitter(Language.of(study.language, sample), rules)
    return Predictor(fitted, config, split, segmenter, stored.has_pairs, stored.labels)


def _status(records: Records, stage: Stage) -> Status:
    """An ensemble loads its voters. The corpus and the checkpoints need no longer be there."""
    voters = [need for need in stage.needs if Result.of(need.name)]
    found = [records.status(one) for one in (*voters, stage)]
    return next((status for status in found if status.state != "done"), found[-1])
