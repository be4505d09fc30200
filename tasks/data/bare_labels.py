"""Predictions that are labels alone, without the texts or words that they belong to."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Sequence

from bert_flax import text
from bert_flax.corpus.formats import tabular
from bert_flax.corpus.formats.tabular import Line
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.cells import is_comment
from tasks.data.fields import Columns, TaskFile, by_name
from tasks.data.read import read_records, reader_for
from tasks.data.splitting import plain_spelling
from tasks.data.structured import is_json, read_json
from tasks.kinds import Kind
from tasks.kinds.example import Example, Record
from tasks.kinds.naming import ID_HEADERS

Lines = list[Line]
IsLabel = Callable[[str], bool]

# What other tools call the column of their predictions. These are looked for before `label`.
PREDICTION_HEADERS = (
    *("prediction", "predictions", "predicted", "pred", "preds", "y_pred"),
    *("predicted_label", "predicted_labels", "predicted_tag", "predicted_tags"),
    *("pred_label", "pred_labels", "pred_tag", "pred_tags", "predicted label"),
)
GOLD_HEADERS = ("gold", "true", "y_true")
_OTHER_HEADERS = (*ID_HEADERS, *GOLD_HEADERS, "score", "probability", "confidence")
_PART = re.compile(r"""[^,;|\[\]'"\s][^,;|\[\]'"\t]*""")
_FASTTEXT = re.compile(r"(__label__\S+( [\d.e-]+)? ?)+")


def read_bare_labels(
    path: Path, kind: Kind, is_label: IsLabel, lengths: Sequence[int]
) -> list[Record] | None:
    """A record for each text or sentence, or None if the file holds more than labels.

    `lengths` has the number of labels of each test item, which for a sentence is its length.
    """
    lines = _lines(path, is_label)
    if len(kind.word_fields) > 1 or not lines:  # one label cannot give a treebank's fields
        return None
    with contextlib.suppress(ValueError, RecursionError):
        items = json.loads("\n".join(line for _, line in lines))
        if isinstance(items, list) and items and not any(isinstance(i, dict) for i in items):
            return [Record(f"{path}, item {n}", {"label": item}) for n, item in enumerate(items, 1)]
    headers = (*PREDICTION_HEADERS, *kind.label_headers)
    column = [
        (number, next((cells[name] for name in headers if name in cells), ""))
        for number, cells in _table(lines, kind, is_label)
    ]
    if kind.labels_words:
        return _sentences(path, column or lines, is_label, lengths)
    lines = [(number, line.strip()) for number, line in column or lines]
    if kind.fewest_labels:
        lines = [(number, line) for number, line in lines if line]
    elif not any(line for _, line in lines[len(lengths) :]):
        lines = lines[: len(lengths)]  # any other empty line is a text without labels
    cells = {number: _labels_on(line) for number, line in lines}

    def are_labels(cell: str | list[str]) -> bool:
        if isinstance(cell, str):
            cell = [cell] if kind.most_labels == 1 else _PART.findall(cell)
        return all(is_label(part.strip()) for part in cell)

    verdicts = [are_labels(cell) for cell in cells.values() if cell and cell != "[]"]
    if not column and 2 * sum(verdicts) <= len(verdicts):
        return None
    return [Record(f"{path}:{number}", {"label": cell}) for number, cell in cells.items()]


def _lines(path: Path, is_label: IsLabel) -> Lines:
    """The file's lines without its comments, or none if it cannot be a plain list of labels."""
    if text.suffix(path) in (*tabular.WORKBOOKS, ".parquet", ".arrow", ".conllu"):
        return []
    try:
        lines = [(number, line.strip(" ")) for number, line in text.lines(path)]
    except UserError:  # JSON may have longer lines, and the usual readers name any other fault
        return []
    return [(number, line) for number, line in lines if not is_comment(line) or is_label(line)]


def _table(lines: Lines, kind: Kind, is_label: IsLabel) -> list[tuple[int, dict[str, str]]]:
    """The rows under a header such as GLUE's `index` and `prediction`. A blank row has no cells."""
    candidates = (tabular.possible_headers([line]) for line in lines[: tabular.ROWS_ABOVE_HEADER])
    for first, cells, separator in itertools.chain.from_iterable(candidates):
        names = [cell.strip(' "').lower() for cell in cells]
        if first == lines[0][0] and names == ["", "0"]:  # as pandas heads an unnamed column
            names = ["", "prediction"]
        headers = {*PREDICTION_HEADERS, *kind.label_headers}.intersection(names)
        if not headers or not set(names) <= {*headers, *_OTHER_HEADERS}:
            continue
        header = dict(lines)[first]
        below = [(number, line) for number, line in lines if number > first and line != header]
        if len(names) > 1:
            rows = ((n, tabular.loose_cells(line, separator)) for n, line in below)
            return [(n, dict(zip(names, map(str.strip, row), strict=False))) for n, row in rows]
        if not is_label(names[0]):  # `pos` may be a header or a sentiment
            return [(number, {names[0]: line} if line else {}) for number, line in below]
    return []


def _labels_on(line: str) -> str | list[str]:
    if _FASTTEXT.fullmatch(line):  # as `fasttext predict` and `predict-prob` write
        return re.findall(r"__label__(\S+)", line)
    return line[1:-1] if len(line) > 1 and line[0] == line[-1] == '"' else line


def _sentences(
    path: Path, lines: Lines, is_label: IsLabel, lengths: Sequence[int]
) -> list[Record] | None:
    """A record for each sentence, or None if the lines hold more than tags.

    A line has either all the tags of a sentence, or one word's tag. In the second case the gold tag
    may come before the predicted one.
    """
    rows = [(number, _tags_on(line)) for number, line in lines]
    filled = [(number, tags) for number, tags in rows if tags]
    every = [tag for _, tags in filled for tag in tags]
    firsts = sum(is_label(tags[0]) for _, tags in filled)
    if 2 * firsts <= len(filled) or sum(map(is_label, every)) < 0.8 * len(every):
        return None
    widths = {len(tags) for _, tags in filled}
    if len(filled) == len(lengths) or widths not in ({1}, {2}):
        return [Record(f"{path}:{number}", {"label": tags}) for number, tags in filled]
    groups = [list(group) for has, group in itertools.groupby(rows, lambda r: bool(r[1])) if has]
    if len(groups) in (1, len(filled)):  # nothing shows where a sentence ends
        if len(filled) != sum(lengths):
            raise UserError(
                f"{path} does not match the test set: it has {len(filled):,} tags, and the test "
                f"set has {sum(lengths):,} words."
            )
        edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        groups = [filled[start:end] for start, end in edges]
    return [Record(f"{path}:{g[0][0]}", {"label": [tags[-1] for _, tags in g]}) for g in groups]


def _tags_on(line: str) -> list[str]:
    """The tags on a line such as `B-PER O`, or in a list that Python or JSON has written."""
    if line.startswith(("[", '"[')) and line.endswith(("]", ']"')):
        return re.findall(r"[^\s,\[\]'\"]+", line)
    return [tag[1:-1] if len(tag) > 2 and tag[0] == tag[-1] == '"' else tag for tag in line.split()]


# Checking that predictions without texts are in the test set's order, by their other columns.

_ADVICE = "Labels without their texts must be in the order of the test set"
_TOKEN = re.compile(r"[^\s,;|\[\]'\"]+")


def check_order(path: Path, kind: Kind, test: Sequence[Example], warnings: list[str]) -> None:
    """Refuse a file whose ids, gold labels or texts are not in the order of the test set."""
    rows = _rows(path, kind)
    texts = [inputs if kind.labels_words else kind.texts(inputs)[:1] for inputs, _ in test]
    names = rows[0].fields.keys() if rows else set()
    gold_names = (*GOLD_HEADERS, *(kind.label_headers if names & {*PREDICTION_HEADERS} else ()))
    for name in names:
        cells = [str(fields.get(name, "")).strip() for _, fields in rows]
        if name in ID_HEADERS:
            _check_ids(rows, cells, len(rows) == len(test), warnings)
        elif name in gold_names:
            _check_column(rows, name, cells, [example.labels for example in test])
        else:
            _check_column(rows, name, cells, texts)


def _rows(path: Path, kind: Kind) -> list[Record]:
    """The rows of a JSON file or a table, with their fields named in lower case."""
    with contextlib.suppress(UserError):  # as for a workbook, or an array of labels
        if is_json(path):
            records = read_json(TaskFile(path, kind, Columns()))
            return [Record(where, by_name(fields)) for where, fields in records]
        rows = _table(_lines(path, kind.recognises), kind, kind.recognises)
        return [Record(f"{path}:{number}", cells) for number, cells in rows if cells]
    return []


def _check_ids(rows: list[Record], cells: list[str], are_items: bool, warnings: list[str]) -> None:
    """Refuse ids that are shuffled or repeated, and warn of any others that do not rise.

    `are_items` says that each row is one test item. Otherwise each row is a word, and its id may be
    its sentence's number or its position in the sentence, which both repeat.
    """
    if not all(map(str.isdecimal, cells)):
        return
    ids = list(map(int, cells))
    at = next((at for at in range(1, len(ids)) if ids[at] <= ids[at - 1]), None)
    if at is None:
        return
    problem = f"{rows[at].where}: row {ids[at]} comes after row {ids[at - 1]}. {_ADVICE}"
    is_shuffled = sorted(ids) == list(range(min(ids), min(ids) + len(ids)))
    if is_shuffled or (are_items and len(set(ids)) < len(ids)):
        raise UserError(f"{problem}, each once: sort them, or remove the numbers.")
    if are_items:  # the test set's own ids need not rise
        warnings.append(f"{problem}, so these are assumed to be in that order.")


def _check_column(
    rows: list[Record], name: str, cells: list[str], expected: Sequence[Sequence[str]]
) -> None:
    """Refuse a column that has exactly the `expected` values, but in another order."""
    theirs = [_tokens(cell) for cell in cells]
    ours = [_tokens(" ".join(parts)) for parts in expected]
    if theirs != ours and sorted(theirs) == sorted(ours):
        at = next(at for at, tokens in enumerate(theirs) if tokens != ours[at])
        raise UserError(
            f"{rows[at].where}: `{name}` is `{cells[at][:60]}`, where the test set has "
            f"`{' '.join(expected[at])[:60]}`. {_ADVICE}."
        )


def _tokens(cell: str) -> list[str]:
    """The cell's words or labels, so that `7` matches `7.0`, and `["a", "b"]` matches `a,b`."""
    return [token.removesuffix(".0") for token in _TOKEN.findall(plain_spelling(cell))]


def with_texts_by_id(path: Path, test: Path | None, kind: Kind, columns: Columns) -> list[Record]:
    """The predictions in the order of the `test` file, if only their ids say which they are."""
    if not test or kind.labels_words or _records(TaskFile(path, kind, columns, labelled=False)):
        return []
    items = _records(TaskFile(test, kind, columns, labelled=False))
    ids = [str(by_name(fields.get("all", {})).get("id", "")).strip() for _, fields in items]
    if not all(ids) or len(set(ids)) < len(ids):
        return []
    readings = (Columns(text="id", label=label) for label in (*PREDICTION_HEADERS, None))
    answers = next(filter(None, (_records(TaskFile(path, kind, one)) for one in readings)), [])
    by_id = {str(record.fields["text"]).strip(): record for record in answers}
    if by_id.keys().isdisjoint(ids):
        return []
    if len(by_id) < len(answers) or by_id.keys() != set(ids):
        odd = min(by_id.keys() ^ set(ids), default=None)
        problem = f"only one of them has the id `{odd}`" if odd else "it has an id twice"
        raise UserError(f"{path} does not match {test}: {problem}.")
    for name, (_, item) in zip(ids, items, strict=True):
        by_id[name].fields.update({role: item[role] for role in item.keys() - {"label", "all"}})
    return [by_id[name] for name in ids]


def _records(file: TaskFile) -> list[Record]:
    try:
        return list(read_records(file, reader_for(file)))
    except UserError:
        return []
