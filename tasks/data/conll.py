"""Tagged words in CoNLL or CoNLL-U: a word on each line, and a blank line after each sentence."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterator

from bert_flax.corpus.formats.cells import Row
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data import conllu
from tasks.data.cells import conll_rows, sample_cells, sentence_blocks, word_rows
from tasks.data.fields import WORD_HEADERS, TaskFile
from tasks.kinds import Kind
from tasks.kinds.example import (
    LABEL_HEADERS,
    ColumnsError,
    NoLabelColumn,
    NoLabels,
    Record,
    is_placeholder,
)

_SEPARATED = re.compile(r".[,;|]\w")


def read_conll(file: TaskFile) -> Iterator[Record]:
    """A record for each word, and one without fields for each blank line.

    Without labels, only a block of the file is in memory.
    """
    if file.labelled:
        yield from _records(file, conll_rows(file.path))
        return
    for block in sentence_blocks(file.path):
        yield from block.new(_records(file, word_rows(file.path, block.lines)))


def _records(file: TaskFile, rows: list[Row]) -> list[Record]:
    columns = file.columns
    if not conllu.is_conllu(file.path, rows):
        words = _column_words(file, _with_words(file, rows))
    elif not file.labelled:
        words = conllu.tagged_words(file.path, rows, "FORM")
    elif columns.sentence or conllu.column_name(columns.text or "FORM") != "FORM":
        raise ColumnsError(
            f"{file.path}: of a CoNLL-U file's `columns`, only `label` can be chosen."
        )
    else:
        words = conllu.tagged_words(file.path, rows, columns.label or "UPOS")
    return [
        Record(f"{file.path}:{number}", dict(zip(("text", "label"), cells, strict=False)))
        for number, cells in words
    ]


def numbers_its_words(rows: list[Row]) -> bool:
    """Whether the first column counts each sentence's words, as in Universal NER and GermEval."""
    groups = itertools.groupby((cells for _, cells in rows), key=bool)
    sentences = [list(group) for is_filled, group in groups if is_filled]
    words = [cells for sentence in sentences for cells in sentence]
    widths = set(map(len, words))
    if len(widths) != 1 or len(words) == len(sentences) or min(widths) < 2 + (len(sentences) == 1):
        return False
    are_texts = 2 * sum(" " in cells[1] for cells in words) > len(words)
    return not are_texts and all(
        cells[0] == str(count)
        for sentence in sentences
        for count, cells in enumerate(sentence, int(sentence[0][0] != "0"))
    )


def has_words_alone(rows: list[Row]) -> bool:
    """Whether the rows are sentences with one untagged word on each line.

    The lines must be short, since in a script without spaces a whole text looks like one word.
    """
    groups = itertools.groupby((cells for _, cells in rows), key=bool)
    sentences = sum(is_filled for is_filled, _ in groups)
    words = [cells[0] for _, cells in rows if cells]
    if any(len(cells) > 1 for _, cells in rows) or not 2 <= sentences <= len(words) / 2:
        return False
    are_tables = 2 * sum(bool(_SEPARATED.search(word)) for word in words) > len(words)
    return not are_tables and statistics.median(map(len, words)) <= 12


def refuse_header(path: Path, kind: Kind, words: list[Record]) -> None:
    """Refuse a first row that may be a header with names that we do not know.

    Such a header looks like a word whose tag never occurs again.
    """
    rows = conll_rows(path, 100)
    if conllu.is_conllu(path, rows) or numbers_its_words(rows):
        return
    filled = [record for record in words if record.fields]
    uses = collections.Counter(fields["label"] for _, fields in filled)
    for where, fields in filled[:1]:
        word, tag = fields["text"], fields["label"]
        is_odd = kind.may_be_header(tag, uses)
        if uses[tag] == 1 and (is_odd or word.lower() in WORD_HEADERS) and tag != "O":
            raise ColumnsError(
                f"{where}: the tag `{tag[:40]}` occurs only here. If this is a header, name the "
                f"two to read, as in `columns: {{text: {word[:40]}, label: {tag[:40]}}}`; if not, "
                "move the sentence down."
            )


def _with_words(file: TaskFile, rows: list[Row]) -> list[Row]:
    """The rows, without any that hold only a tag: its word was a space, or was cleaned away."""
    pairs = [cells for _, cells in rows if len(cells) == 2 and cells[0]]
    if 2 * len(pairs) <= sum(bool(cells) for _, cells in rows):
        return rows
    tags = {tag for _, tag in pairs}
    kept = []
    for number, cells in rows:
        if 0 < len(cells) <= 2 and not any(cells[:-1]) and cells[-1] in tags:
            file.warn("line(s) have a tag and no word, and are skipped", number)
        else:
            kept.append((number, cells))
    return kept


def _column_words(file: TaskFile, rows: list[Row]) -> Iterator[Row]:
    """Each row's word and label. By default the word is first, or after its number."""
    filled = [row for row in rows if row[1]]
    if not filled:
        return
    first, head = filled[0]
    columns = file.columns
    _check_widths(file.path, filled, file.labelled)
    is_numbered = numbers_its_words(rows)
    if not is_numbered and not columns.text:
        _check_first_column(file.path, filled)
    positions = [columns.text - 1 if isinstance(columns.text, int) else int(is_numbered)]
    if file.labelled and isinstance(columns.label, int):
        positions.append(columns.label - 1)
    elif file.labelled:
        positions.append(
            _column_of_tags(file.path, filled, file.kind) if is_numbered else len(head) - 1
        )
    if max(positions) >= len(head) or len(set(positions)) < len(positions):
        raise NoLabelColumn(
            f"{file.path}:{first}: there is no column of labels. Check the task's `columns`."
        )
    is_header = head[0].lower() in WORD_HEADERS and head[-1].lower() in LABEL_HEADERS
    for number, cells in rows:
        if not (is_header and number == first):
            yield number, [cells[at] for at in positions if cells]


def _check_widths(path: Path, filled: list[Row], labelled: bool) -> None:
    first, head = filled[0]
    for number, cells in filled:
        if len(cells) == 1 and labelled:
            problem = (
                f"{path}:{number}: expected a word and its label, separated by a tab or a space, "
                f"but found only `{cells[0][:40]}`."
            )
            if any(len(cells) > 1 for _, cells in filled):
                raise UserError(problem)
            sample = sample_cells([(n, cells[0]) for n, cells in filled])
            if _SEPARATED.search(cells[0]):
                advice = "For another separator, give `columns: {text: 1, label: 2}`."
                raise NoLabelColumn(f"{problem} {advice}", sample)
            raise NoLabels(problem, sample)
        if len(cells) != len(head):
            raise UserError(
                f"{path}:{number}: {len(cells)} columns, but line {first} has {len(head)}."
            )


def _column_of_tags(path: Path, filled: list[Row], kind: Kind) -> int:
    """The column of the tags in a file that numbers its words. Others may hold notes."""
    first, head = filled[0]
    values = {at: {cells[at] for _, cells in filled} for at in range(2, len(head))}
    used = [at for at in values if not all(map(is_placeholder, values[at]))]
    if not used:
        raise NoLabels(f"{path}:{first}: no column after the words holds labels.")
    tags = [at for at in used if all(map(kind.recognises, values[at]))]
    tags = [at for at in tags if values[at] != {"O"}] or tags[:1] or used
    if len(tags) > 1:
        raise ColumnsError(
            f"{path}:{first}: columns {tags[0] + 1} and {tags[1] + 1} could both be the labels. "
            f"Choose one, as in `columns: {{text: 2, label: {tags[0] + 1}}}`."
        )
    return tags[0]


def _check_first_column(path: Path, filled: list[Row]) -> None:
    """Refuse row numbers, sentence ids or empty cells where the words should be."""
    wide = [(number, cells) for number, cells in filled if len(cells) > 2]
    firsts = [cells[0] for _, cells in wide[1:]]
    not_words = sum(b[:1].isdigit() or b in (a, "") for a, b in itertools.pairwise(firsts))
    if not_words > len(firsts) / 2 and not_words > 1:
        number, cells = wide[0]
        raise ColumnsError(
            f"{path}:{number}: the first column holds numbers, ids or nothing, where the words "
            f"should be. Number the columns, as in `columns: {{text: 2, label: {len(cells)}}}`, "
            "and add `sentence: 1` if it holds the sentences' ids."
        )
