"""Writing a predictor's records as JSON Lines, CoNLL, CoNLL-U or CSV, a batch at a time."""

import csv
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

from bert_flax.errors import UserError
from tasks.data.cells import as_text
from tasks.data.conllu import COLUMNS, TREE_COLUMNS, column_name
from tasks.inference.predictor import Predictor, Record, Unit
from tasks.kinds.example import visible

Cells = list[str]
Writer = Callable[[list[Unit], list[Record]], None]

_UPOS = re.compile("AD[JPV]|AUX|[CS]?CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SYM|VERB|X")
_ID, _FORM, _XPOS, _DEPS, _MISC = map(COLUMNS.index, ("ID", "FORM", "XPOS", "DEPS", "MISC"))
_NO_SPACE = "SpaceAfter=No"
_LOOK_AHEAD = 9  # characters, to see past direction marks and the like
_BREAKS = re.compile(r"[^\S ]")
_json = json.JSONEncoder(ensure_ascii=False).encode


def writer(form: str, predictor: Predictor, file: TextIO) -> Writer:
    return {"jsonl": _jsonl, "conll": _conll, "conllu": _conllu, "csv": _csv}[form](predictor, file)


def _jsonl(predictor: Predictor, file: TextIO) -> Writer:
    return lambda _, records: file.writelines(f"{_json(record)}\n" for record in records)


def _conllu(predictor: Predictor, file: TextIO) -> Writer:
    sentence = ConlluSentences(predictor)
    return lambda units, records: file.writelines(map(sentence, units, records))


def _conll(predictor: Predictor, file: TextIO) -> Writer:
    if len(predictor.kind.word_fields) > 1:  # CoNLL has one column of labels
        return _conllu(predictor, file)
    if not predictor.kind.labels_words:
        raise UserError(
            f"CoNLL has a tag for each word, and `{predictor.kind.name}` labels whole texts. "
            "Use --to csv or --to jsonl."
        )

    def sentence(record: Record) -> str:
        # A word that was given with a tab or a line break in it would break the columns.
        words = (_BREAKS.sub(" ", word).strip() or "_" for word in record["tokens"])
        return "".join(map("{}\t{}\n".format, words, record["tags"])) + "\n"

    return lambda _, records: file.writelines(map(sentence, records))


def _csv(predictor: Predictor, file: TextIO) -> Writer:
    table = csv.writer(file)
    sentences = itertools.count()
    has_header = False

    def write(_: list[Unit], records: list[Record]) -> None:
        nonlocal has_header
        for record in records:
            for row in predictor.kind.table_rows(record, next(sentences)):
                if not has_header:
                    table.writerow(row)
                    has_header = True
                table.writerow(map(_cell, row.values()))

    return write


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return _json(value)
    return as_text(value) if isinstance(value, str) else value


class ConlluSentences:
    """A sentence from a CoNLL-U file keeps its comments, its tokens and its other columns."""

    def __init__(self, predictor: Predictor) -> None:
        kind = predictor.kind
        if not kind.fits_conllu:
            instead = "conll" if kind.labels_words else "csv"
            raise UserError(
                f"CoNLL-U has no column for the labels of `{kind.name}`. Use --to {instead} or "
                "--to jsonl."
            )
        self._predictor = predictor
        self._columns = {
            name: TREE_COLUMNS.get(name) or _column_of_tags(predictor) for name in kind.word_fields
        }
        self._item, self._sentence = -1, 0  # the latest item, and how many sentences it has had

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
        return "\n".join([*comments, *map("\t".join, rows), "", ""])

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
