"""CoNLL and CoNLL-U: a word on each line, and a blank line after each sentence."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from bert_flax import text
from bert_flax.corpus.formats.tabular import Cells, Row, peek
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.cells import sample_cells, word_rows
from tasks.data.fields import WORD_HEADERS, Columns, TaskFile, by_name
from tasks.kinds.example import ColumnsError, Inputs, NoLabelColumn, NoLabels, Record
from tasks.kinds.naming import LABEL_HEADERS, is_placeholder

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
# The lists of a treebank's record, and the column of each.
TREE_COLUMNS = {"lemmas": 2, "upos": 3, "feats": 5, "heads": 6, "deprels": 7}

DOCUMENT_START = re.compile(r"# ?newdoc\b|-DOCSTART-")
_SAMPLE_SIZE = 500  # lines: the format leaves little to find out
_ID = re.compile(r"\d{1,9}([-.]\d{1,9})?")
_RANGE = re.compile(r"(\d+)-(\d+)")
_SEPARATED = re.compile(r".[,;|]\w")


def read_conll(file: TaskFile) -> Iterator[Record]:
    """A record for each word, and one without fields for each blank line."""
    start, rows = peek(word_rows(file.path, file.sample_size), file.sample_size)
    read = _conllu_words if is_conllu(file.path, start) else _column_words
    name = str(file.path)  # too slow to repeat for each word
    for number, cells in read(file, start, rows):
        yield Record(f"{name}:{number}", dict(zip(("text", "label"), cells, strict=False)))


def _sentences(rows: Iterable[Row]) -> list[list[Cells]]:
    groups = itertools.groupby((cells for _, cells in rows), key=bool)
    return [list(group) for is_filled, group in groups if is_filled]


def numbers_its_words(rows: list[Row]) -> bool:
    """Whether the first column counts each sentence's words, as in Universal NER and GermEval."""
    sentences = _sentences(rows)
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
    sentences = len(_sentences(rows))
    words = [cells[0] for _, cells in rows if cells]
    if any(len(cells) > 1 for _, cells in rows) or not 2 <= sentences <= len(words) / 2:
        return False
    are_tables = 2 * sum(bool(_SEPARATED.search(word)) for word in words) > len(words)
    return not are_tables and statistics.median(map(len, words)) <= 12


def _column_words(file: TaskFile, start: list[Row], rows: Iterable[Row]) -> Iterator[Row]:
    """Each row's word and label. By default the word is first, or after its number."""
    pairs = [cells for _, cells in start if len(cells) == 2 and cells[0]]
    has_pairs = 2 * len(pairs) > sum(bool(cells) for _, cells in start)
    tags = {tag for _, tag in pairs} if has_pairs else set()

    def lacks_word(cells: Cells) -> bool:  # it was a space, or was cleaned away
        return 0 < len(cells) <= 2 and not any(cells[:-1]) and cells[-1] in tags

    start = [row for row in start if not lacks_word(row[1])]
    filled = [row for row in start if row[1]]
    if not filled:
        return
    first, head = filled[0]
    if file.labelled:
        _check_labelled(file.path, filled)
    positions = _positions(file, filled, numbers_its_words(start))
    is_header = head[0].lower() in WORD_HEADERS and head[-1].lower() in LABEL_HEADERS
    for number, cells in rows:
        if lacks_word(cells):
            file.warn("line(s) have a tag and no word, and are skipped", number)
        elif cells and len(cells) != len(head):
            problem = f"{len(cells)} columns, but line {first} has {len(head)}"
            raise UserError(f"{file.path}:{number}: {problem}.")
        elif not (is_header and number == first):
            yield number, [cells[at] for at in positions if cells]
    is_guessed = file.labelled and file.columns == Columns() and positions[0] == 0
    if is_guessed and not file.is_predicted:
        _refuse_header(file, filled[is_header:])


def _check_labelled(path: Path, filled: list[Row]) -> None:
    alone = [(number, cells[0]) for number, cells in filled if len(cells) == 1]
    if not alone:
        return
    number, cell = alone[0]
    problem = (
        f"{path}:{number}: expected a word and its label, separated by a tab or a space, but found "
        f"only `{cell[:40]}`."
    )
    if len(alone) < len(filled):
        raise UserError(problem)
    sample = sample_cells(line for _, line in alone)
    if _SEPARATED.search(cell):
        advice = "For another separator, give `columns: {text: 1, label: 2}`."
        raise NoLabelColumn(f"{problem} {advice}", sample)
    raise NoLabels(problem, sample)


def _positions(file: TaskFile, filled: list[Row], is_numbered: bool) -> list[int]:
    """The column of the words and, if they are read, that of the labels."""
    first, head = filled[0]
    columns = file.columns
    where = f"{file.path}:{first}"
    is_wide = {len(cells) for _, cells in filled} == {len(head)} and len(head) > 2
    firsts = [cells[0] for _, cells in filled[1:] if is_wide]
    not_words = sum(b[:1].isdigit() or b in (a, "") for a, b in itertools.pairwise(firsts))
    if not is_numbered and not columns.text and not_words > max(1, len(firsts) / 2):
        raise ColumnsError(
            f"{where}: the first column holds numbers, ids or nothing, where the words should be. "
            f"Number the columns, as in `columns: {{text: 2, label: {len(head)}}}`, and add "
            "`sentence: 1` if it holds the sentences' ids."
        )
    positions = [columns.text - 1 if isinstance(columns.text, int) else int(is_numbered)]
    if file.labelled and isinstance(columns.label, int):
        positions.append(columns.label - 1)
    elif file.labelled:
        positions.append(_column_of_tags(file, filled) if is_numbered else len(head) - 1)
    if max(positions) >= len(head) or len(set(positions)) < len(positions):
        raise NoLabelColumn(f"{where}: there is no column of labels. Check the task's `columns`.")
    return positions


def _column_of_tags(file: TaskFile, filled: list[Row]) -> int:
    """The column of the tags in a file that numbers its words. Others may hold notes."""
    first, head = filled[0]
    values = {at: {cells[at] for _, cells in filled} for at in range(2, len(head))}
    used = [at for at in values if not all(map(is_placeholder, values[at]))]
    if not used:
        raise NoLabels(f"{file.path}:{first}: no column after the words holds labels.")
    tags = [at for at in used if all(map(file.kind.recognises, values[at]))]
    tags = [at for at in tags if values[at] != {"O"}] or tags[:1] or used
    if len(tags) > 1:
        raise ColumnsError(
            f"{file.path}:{first}: columns {tags[0] + 1} and {tags[1] + 1} may both be the labels. "
            f"Choose one, as in `columns: {{text: 2, label: {tags[0] + 1}}}`."
        )
    return tags[0]


def _refuse_header(file: TaskFile, filled: list[Row]) -> None:
    """A header with names that we do not know looks like a word whose tag never occurs again."""
    uses = collections.Counter(cells[-1] for _, cells in filled)
    for number, (word, *_, tag) in filled[:1]:
        is_odd = file.kind.may_be_header(tag, uses) or word.lower() in WORD_HEADERS
        if uses[tag] == 1 and is_odd and tag != "O":
            raise ColumnsError(
                f"{file.path}:{number}: the tag `{tag[:40]}` occurs only here. If this is a "
                f"header, name the two to read, as in `columns: {{text: {word[:40]}, label: "
                f"{tag[:40]}}}`; if not, move the sentence down."
            )


# CoNLL-U


class Sentence(NamedTuple):
    comments: list[str]
    rows: list[Row]  # of its words, its ranges such as 1-2, and its empty nodes such as 1.1
    document: int = 0

    @property
    def words(self) -> list[Row]:
        return [row for row in self.rows if row[1][0].isdecimal()]


class Forms(tuple[str, ...]):
    """A sentence that a file gives as words."""

    sentence: Sentence | None = None  # its CoNLL-U rows, so that `predict` can write them back
    document: object = 0
    in_context: Inputs | None = None  # its words as a model reads them, with their neighbours

    @classmethod
    def of(cls, sentence: Sentence) -> Self:
        forms = cls(cells[1] for _, cells in sentence.words)
        forms.sentence = sentence
        forms.document = sentence.document
        return forms


def is_conllu(path: Path, rows: list[Row]) -> bool:
    first = next((cells for _, cells in rows if cells and cells[0][:1] != "#"), [])
    return text.suffix(path) == ".conllu" or _is_row(first)


def _is_row(cells: list[str]) -> bool:
    return len(cells) == len(COLUMNS) and bool(_ID.fullmatch(cells[0]))


def column_name(column: str | int) -> str | None:
    if isinstance(column, int):
        return dict(enumerate(COLUMNS, 1)).get(column)
    return column.upper()


def _conllu_words(file: TaskFile, start: list[Row], rows: Iterable[Row]) -> Iterator[Row]:
    """The FORM and label of each syntactic word. Ranges and empty nodes are left out."""
    path = file.path
    columns = file.columns
    name = column_name(columns.label or "UPOS") if file.labelled else "FORM"
    if file.labelled and (columns.sentence or column_name(columns.text or "FORM") != "FORM"):
        raise ColumnsError(f"{path}: of a CoNLL-U file's `columns`, only `label` can be chosen.")
    key = _key_in_misc(file, name, start) if file.labelled else None
    if key:
        name = "MISC"
    if name not in COLUMNS:
        raise UserError(f"{path}: CoNLL-U has no `{columns.label}`, only {', '.join(COLUMNS)}.")
    at = COLUMNS.index(name)
    for number, cells in _checked(path, rows):
        if not cells:
            yield number, []
        elif cells[0].isdecimal():
            if not cells[at] or (cells[at] == "_" and name == "UPOS"):
                problem = f"{path}:{number}: the word has no {name} tag in column {at + 1}."
                tags = {row[at] for _, row in start if len(row) == len(COLUMNS)}
                raise NoLabels(problem) if tags <= {"", "_", name} else UserError(problem)
            yield number, [cells[1], _misc(cells).get(key, "O") if key else cells[at]]


def _misc(cells: Cells) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in cells[-1].split("|"))
    return {key.upper(): value for key, _, value in pairs}


def _key_in_misc(file: TaskFile, name: str | None, rows: list[Row]) -> str | None:
    """The key that has the labels, as `name=B-PER` does, if they are in the column MISC."""
    values = collections.defaultdict(set)
    for _, cells in rows:
        for key, value in _misc(cells).items() if _is_row(cells) else ():
            values[key].add(value)
    if name not in COLUMNS:
        return name if name in values else None
    if name != "MISC" and file.columns.label:
        return None
    keys = [key for key, own in values.items() if all(map(file.kind.recognises, own))]
    if len(keys) > 1:
        raise ColumnsError(
            f"{file.path}: both `{keys[0]}` and `{keys[1]}` in MISC hold tags. Name one in "
            "`columns.label`."
        )
    return next(iter(keys), None)


def stream_conllu(path: Path) -> Iterator[Sentence]:
    """The sentences, each with the comments above it."""
    sentence = Sentence([], [])
    rows = itertools.chain(word_rows(path, _SAMPLE_SIZE, keep_comments=True), [(0, [])])
    for number, cells in _checked(path, rows):
        if cells and cells[0].startswith("#"):
            sentence.comments.append("\t".join(cells).rstrip())
        elif cells:
            sentence.rows.append((number, cells))
        elif sentence.rows:
            _check_sentence(path, sentence)
            document = sentence.document + any(map(DOCUMENT_START.match, sentence.comments))
            yield sentence._replace(document=document)
            sentence = Sentence([], [], document)


def read_trees(path: Path) -> list[Record]:
    """A record for each sentence, in the form that `Treebank.examples` takes."""
    records = []
    file = str(path)
    for sentence in stream_conllu(path):
        numbers, rows = zip(*sentence.words, strict=True)
        label = {name: [cells[at] for cells in rows] for name, at in TREE_COLUMNS.items()}
        lines = [f"{file}:{number}" for number in numbers]
        fields = {"text": [cells[1] for cells in rows], "label": label, "lines": lines}
        records.append(Record(lines[0], fields | {"document": sentence.document}))
    if records and all(set(fields["label"]["heads"]) <= {"", "_"} for _, fields in records):
        raise NoLabels(
            f"{records[0].where}: this word has no head in column 7, and nor has any other. For "
            "tags without trees, use `kind: tagging`."
        )
    return records


def tree_record(record: Record) -> Record:
    """As `read_trees`, from the fields that `predict` writes. Only the heads are required."""
    present = by_name(record.fields)
    if not isinstance(present.get("heads"), list):
        raise NoLabels(
            f"{record.where}: no list `heads`; the record has {', '.join(present) or 'no fields'}. "
            f"A treebank's lists are tokens, {', '.join(TREE_COLUMNS)}."
        )
    fields = {"label": {name: present[name] for name in TREE_COLUMNS if name in present}}
    if present.keys() & {"tokens", "words"}:
        fields["text"] = present["tokens" if "tokens" in present else "words"]
    return Record(record.where, fields)


def _checked(path: Path, rows: Iterable[Row]) -> Iterator[Row]:
    """The rows without any header. A malformed or misnumbered row is refused."""
    count = 0  # of the sentence's words so far
    for number, cells in rows:
        if not cells:
            count = 0
        elif count == 0 and cells[0].upper() == "ID":
            continue
        elif not _is_row(cells) and not cells[0].startswith("#"):
            raise UserError(f"{path}:{number}: CoNLL-U has ten columns between tabs, the ID first.")
        elif cells[0].isdecimal():
            count += 1
            if int(cells[0]) != count:
                raise UserError(
                    f"{path}:{number}: word {cells[0]} where word {count} was due. "
                    "A blank line goes after each sentence, and nowhere else."
                )
        yield number, cells


def _check_sentence(path: Path, sentence: Sentence) -> None:
    size = len(sentence.words)
    done = covered = 0
    if not size:
        raise UserError(f"{path}:{sentence.rows[0][0]}: this sentence has no words.")
    for number, cells in sentence.rows:
        if not cells[1].strip():
            raise UserError(f"{path}:{number}: the word is missing from column 2.")
        done += cells[0].isdecimal()
        if edges := _RANGE.fullmatch(cells[0]):
            first, last = map(int, edges.groups())
            if not covered < first == done + 1 <= last <= size:
                raise UserError(
                    f"{path}:{number}: the range {cells[0]} is not that of the words after it."
                )
            covered = last
