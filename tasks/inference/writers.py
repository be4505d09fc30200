"""Writing a predictor's records in each form, a batch at a time."""

import csv
import functools
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bert_flax.errors import UserError
from tasks.data.cells import as_text
from tasks.data.conllu import COLUMNS, TREE_COLUMNS, column_name
from tasks.inference import annotation
from tasks.inference.predictor import BasePredictor, Predictor, Record, Unit
from tasks.kinds import Problem
from tasks.kinds.example import visible

Cells = list[str]
Batch = list[tuple[Unit, Record]]
Writer = Callable[[Iterable[Batch]], Iterator[str]]

_UPOS = re.compile("AD[JPV]|AUX|[CS]?CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SYM|VERB|X")
_ID, _FORM, _XPOS, _DEPS, _MISC = map(COLUMNS.index, ("ID", "FORM", "XPOS", "DEPS", "MISC"))
_NO_SPACE = "SpaceAfter=No"
_LOOK_AHEAD = 9  # characters, to see past direction marks and the like
_BREAKS = re.compile(r"[^\S ]")
_json = json.JSONEncoder(ensure_ascii=False).encode


def writer(form: str, predictor: BasePredictor) -> Writer:
    """This refuses a form that cannot hold the predictor's records."""
    if form == "jsonl":
        return _each(lambda _, record: f"{_json(record)}\n")
    task, *others = predictor.tasks.values()
    if others:
        raise UserError(f"--to {form} holds one task. Choose it, as in `--task {task.task}`.")
    forms = _forms(task)
    if form not in forms:
        what = "words" if task.kind.labels_words else "whole texts"
        raise UserError(
            f"`{task.kind.name}` labels {what}, and --to {form} has no place for this task's "
            f"labels. Use --to {' or '.join(forms)}."
        )
    if form == "label-studio":
        return _label_studio
    if form == "doccano":
        return _doccano
    if form == "csv":
        return functools.partial(_csv, task)
    if form == "conllu" or len(task.kind.word_fields) > 1:  # CoNLL has one column of labels
        return _each(ConlluSentences(task))
    return _each(_conll)


def _forms(task: Predictor) -> list[str]:
    kind = task.kind
    has_control = bool(annotation.labelling_config(task))
    fits = {
        "conll": kind.labels_words,
        "conllu": kind.fits_conllu,
        "csv": True,
        "jsonl": True,
        "label-studio": has_control,
        "doccano": has_control and not task.takes_pairs and kind.problem is not Problem.NUMBER,
    }
    return [form for form in fits if fits[form]]


def _each(write: Callable[[Unit, Record], str]) -> Writer:
    return lambda batches: ("".join(itertools.starmap(write, batch)) for batch in batches)


def _conll(unit: Unit, record: Record) -> str:
    # A word that was given with a tab or a line break in it would break the columns.
    words = (_BREAKS.sub(" ", word).strip() or "_" for word in record["tokens"])
    rows = map("{}\t{}".format, words, record["tags"])
    return "\n".join([*_kept_comments(unit), *rows, "", ""])


def _kept_comments(unit: Unit) -> list[str]:
    return [f"# {name} = {_tidy(str(value))}" for name, value in unit.kept.items()]


def _csv(predictor: Predictor, batches: Iterable[Batch]) -> Iterator[str]:
    sentences = itertools.count()
    has_header = False
    for batch in batches:
        chunk = io.StringIO()
        table = csv.writer(chunk)
        for unit, record in batch:
            for cells in predictor.kind.table_rows(record, next(sentences)):
                row = {"index": record["index"], **unit.kept, **cells}
                if not has_header:
                    table.writerow(map(_cell, row))
                    has_header = True
                table.writerow(map(_cell, row.values()))
        yield chunk.getvalue()


def _items(batches: Iterable[Batch]) -> Iterator[Batch]:
    pairs = itertools.chain.from_iterable(batches)
    return (list(item) for _, item in itertools.groupby(pairs, lambda pair: pair[0].item))


def _doccano(batches: Iterable[Batch]) -> Iterator[str]:
    return (f"{_json(annotation.for_doccano(item))}\n" for item in _items(batches))


def _label_studio(batches: Iterable[Batch]) -> Iterator[str]:
    opening = "[\n"
    for item in _items(batches):
        yield opening + _json(annotation.for_label_studio(item))
        opening = ",\n"
    yield "\n]\n" if opening == ",\n" else "[]\n"


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return _json(value)
    return as_text(value) if isinstance(value, str) else value


class ConlluSentences:
    """A sentence from a CoNLL-U file keeps its comments, its tokens and its other columns."""

    def __init__(self, predictor: Predictor) -> None:
        kind = predictor.kind
        self._predictor = predictor
        self._columns = {
            name: TREE_COLUMNS.get(name) or _column_of_tags(predictor) for name in kind.word_fields
        }
        self._item = -1  # the latest
        self._sentence = 0  # how many it has had

    def __call__(self, unit: Unit, record: Record) -> str:
        comments = []
        rows = self._rows(unit)
        if unit.source:
            comments = [unicodedata.normalize("NFC", line) for line in unit.source.comments]
        words = [cells for cells in rows if cells[_ID].isdecimal()]
        for name, at in self._columns.items():
            for cells, value in zip(words, record[name], strict=True):
                cells[at] = str(value)
        rows = [[_tidy(cell) for cell in cells] for cells in rows]

        self._sentence = self._sentence + 1 if unit.item == self._item else 1
        self._item = unit.item
        if not any(re.match(r"#\s*sent_id\s*=", line) for line in comments):
            comments.append(f"# sent_id = {unit.item + 1}-{self._sentence}")
        if not any(re.match(r"#\s*text\s*=", line) for line in comments):
            comments.append(f"# text = {_tidy(''.join(_written(rows)))}")
        return "\n".join([*comments, *_kept_comments(unit), *map("\t".join, rows), "", ""])

    def _rows(self, unit: Unit) -> list[Cells]:
        if unit.source:
            rows = [cells.copy() for _, cells in unit.source.rows]
            if "heads" not in self._columns:
                return rows
            # The enhanced graph, and the empty nodes in it, would contradict the new tree.
            return [[*row[:_DEPS], "_", row[_MISC]] for row in rows if "." not in row[_ID]]
        rows = []
        done = 0
        for token in self._predictor.cutter().segmenter.tokens(unit.words):
            start = token[0].start
            end = token[-1].end
            following = visible(unit.raw[end : end + _LOOK_AHEAD])[:1]
            misc = _NO_SPACE if following.strip() else "_"
            if len(token) > 1:
                rows.append(_row(f"{done + 1}-{done + len(token)}", unit.raw[start:end], misc))
                misc = "_"
            rows += (_row(str(at), word.form, misc) for at, word in enumerate(token, done + 1))
            done += len(token)
        return rows


def _column_of_tags(predictor: Predictor) -> int:
    """The column that a tagger was trained on, or else UPOS or XPOS, whichever its tags suit."""
    name = column_name(predictor.columns.label or "")
    is_named = isinstance(predictor.columns.label, str) or not predictor.columns.text
    if is_named and name in ("LEMMA", "UPOS", "XPOS", "FEATS", "DEPREL"):
        return COLUMNS.index(name)
    return COLUMNS.index("UPOS") if all(map(_UPOS.fullmatch, predictor.labels)) else _XPOS


def _row(number: str, form: str, misc: str) -> Cells:
    return [number, form, *"_" * (len(COLUMNS) - 3), misc]


def _tidy(cell: str) -> str:
    """A word that was given with a tab or a line break in it would break the columns."""
    return unicodedata.normalize("NFC", re.sub(r"\s{2,}|[^\S\xa0\u202f]", " ", cell)).strip() or "_"


def _written(rows: Sequence[Cells]) -> Iterator[str]:
    """Each token with the space after it. A range stands for its words."""
    remaining = (cells for cells in rows if "." not in cells[_ID])
    for cells in remaining:
        yield cells[_FORM] + ("" if _NO_SPACE in cells[_MISC].split("|") else " ")
        first, _, last = cells[_ID].partition("-")
        if last:
            list(itertools.islice(remaining, int(last) - int(first) + 1))
