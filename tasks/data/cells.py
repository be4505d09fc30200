"""The rows of a task's table or CoNLL file: without comments, and all as wide.

Separators and quotes are read as in a corpus, but a bad row is refused and never skipped. How a
file is laid out is decided from a sample of its start, and the rest is then streamed.
"""

import ast
import contextlib
import dataclasses
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from bert_flax import text
from bert_flax.corpus.formats import tabular
from bert_flax.corpus.formats.tabular import SEPARATORS, Cells, Line, Row, loose_cells, peek
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import TaskFile
from tasks.kinds.example import NoLabelColumn, WarningCounts
from tasks.kinds.naming import LABEL_HEADERS

SKIPPED = (
    "row(s) start with `# `, and are skipped as comments. To label such texts, give them as JSON "
    "Lines"
)

_COMMENT = re.compile(r"#+( |$)")
_METADATA = re.compile(r"# (\S+ ?=|(newdoc|newpar|sentence|sent_id|id)\b)")
_NUMBERED = re.compile(r"\d+([-.]\d+)?[\t ]")
_HASHTAG = re.compile(r"#\w+\s*")
_IN_QUOTES = re.compile(r'".+"')
_PADDED = re.compile(r'(?<![^\t]) *+("(?:[^"]|"")*+") *+(?![^\t])')
_RULE = re.compile(r"[| ]*:?-+:?( *\|[| ]*:?-+:?)*[| ]*")


class Comment(str):
    """A line that is a comment in a file with a word on each line."""


def is_comment(line: str) -> bool:
    """Whether the line starts like a comment. A hashtag does not: it has no space after the `#`."""
    return bool(_COMMENT.match(line))


def is_data(line: str) -> bool:
    return bool(line.strip()) and not is_comment(line) and not isinstance(line, Comment)


def tab_or_space(lines: Iterable[str]) -> str:
    """Tabs separate the columns of words if there are any, so that `10 000` is one word."""
    lines = (line for line in lines if not isinstance(line, Comment) and not _METADATA.match(line))
    return "\t" if any("\t" in line.rstrip(" \t") for line in lines) else " "


def _split(line: str, separator: str, is_quoted: bool = False) -> Cells:
    """The cells of a line between tabs or spaces. A line that holds no word has none."""
    if not line.strip(" \t") or line.startswith("-DOCSTART-"):
        return []
    cells = line.split(separator) if separator == "\t" else list(filter(None, line.split(" ")))
    return [tabular.unquoted(cell, is_quoted) for cell in cells] if '"' in line else cells


def unpadded(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines without the spaces that lie between a tab and a cell's quotes."""
    for number, line in lines:
        trimmed = _PADDED.sub(r"\1", line) if '"' in line else line
        yield number, line if trimmed == line or isinstance(line, Comment) else trimmed


def _marking_comments(lines: Iterable[Line], sample_size: int | None) -> Iterator[Line]:
    """The lines of a file of words. One with `#` or `#Korrika` and then a label is no `Comment`."""
    start, lines = peek(lines, sample_size)
    plain = [line for _, line in start if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    separator = tab_or_space(plain or (line for _, line in start))
    rows = [_split(line.rstrip(" \t"), separator) for line in plain]
    is_numbered = bool(rows) and len(rows[0]) > 2 and all(map(_NUMBERED.match, plain))
    widths = set(map(len, rows))
    has_plain_tags = any(_is_plain_word(row[-1]) for row in rows)

    def is_no_word(line: str, is_above_sentence: bool) -> bool:
        first, *others = cells = _split(line.rstrip(" \t"), separator)
        if is_numbered:  # no word comes first, but a header may call the numbers `#`
            return not (line[:2] == "#\t" and len(others) > 1 and all(map(str.isalpha, others)))
        if _METADATA.match(line) or (first[:2] == "# " and not others):
            return True
        # Above a sentence, it is a comment if it does not look like the file's other rows.
        is_odd = len(cells) not in widths and not _HASHTAG.fullmatch(line)
        is_odd |= line[:2] == "# " and _is_plain_word(cells[-1]) and not has_plain_tags
        return bool(rows) and is_odd and is_above_sentence

    previous = ""
    for number, line in lines:
        if line[:1] == "#" and is_no_word(line, not previous.strip()):
            yield number, Comment(line)
        else:
            previous = line
            yield number, line


def _is_plain_word(cell: str) -> bool:
    return cell.isalpha() and not cell.isupper()


def word_rows(path: Path, sample_size: int | None, keep_comments: bool = False) -> Iterator[Row]:
    """The rows of a CoNLL file. A comment that is kept is a row of one cell."""
    trimmed = ((number, line.rstrip(" \t")) for number, line in text.lines(path))
    start, lines = peek(unpadded(_marking_comments(trimmed, sample_size)), sample_size)
    sample = [(number, line) for number, line in start if not isinstance(line, Comment)]
    separator = tab_or_space(line for _, line in sample)
    written = (cell for _, line in sample for cell in line.split(separator) if cell)
    is_quoted = all(map(_IN_QUOTES.fullmatch, written))  # as R writes
    is_quoted |= separator == "\t" and _are_quoted(sample)
    for number, line in lines:
        if not isinstance(line, Comment):
            cells = _split(line, separator, is_quoted)
            if cells[1:3] == ["-X-", "_"]:  # Label Studio's, whose labels may have spaces
                cells[3:] = [" ".join(cells[3:])]
            yield number, [cell.strip(" ") for cell in cells]
        elif keep_comments:
            yield number, [line]


def first_word_rows(path: Path, count: int) -> list[Row]:
    return list(itertools.takewhile(lambda row: row[0] <= count, word_rows(path, count)))


def table_lines(file: TaskFile, sample_size: int | None, verbatim: bool = False) -> Iterator[Line]:
    # Offsets that are predicted count the line breaks as they are written.
    lines = text.lines(file.path, keep_ends=verbatim and not file.labelled)
    if verbatim:
        lines = ((number, tabular.Verbatim(line)) for number, line in lines)
    is_like_conll = file.kind.labels_words and file.suffix != ".csv"
    return _marking_comments(lines, sample_size) if is_like_conll else lines


def table_rows(file: TaskFile, separator: str, header: Line = (1, "")) -> Iterator[Row]:
    """The rows from the header's line on, which must all be as wide as the first."""
    top, heading = header
    # Offsets count a text's leading spaces, unless the header shows that they only pad the cells.
    has_offsets = file.kind.labels_words or bool(file.kind.offset_field)
    lines = table_lines(file, file.sample_size, has_offsets and f"{separator} " not in heading)
    start, lines = peek((line for line in lines if line[0] >= top), file.sample_size)
    split = _split if separator in "\t " else loose_cells
    width = len(split(next((line for _, line in start if is_data(line)), ""), separator))

    def is_stray(line: str) -> bool:
        """In a table of one column, or in a row of all its columns, a comment may be a text."""
        if isinstance(line, Comment) or not is_comment(line) or separator == " " or width < 2:
            return isinstance(line, Comment)
        return all(len(cut(line, separator)) != width for cut in (split, loose_cells))

    def is_skipped(number: int, line: str) -> bool:
        if is_stray(line) and not isinstance(line, Comment) and not file.labelled:
            file.warn(SKIPPED, number)
        # Markdown rules off its header. Further down, dashes are data.
        is_rule = separator == "|" and number == top + 1 and _RULE.fullmatch(line)
        return is_stray(line) or bool(is_rule)

    is_quoted = '"' in heading  # then every text is, as R writes them
    if separator == " ":
        kept = (line for line in lines if not is_skipped(*line))
        return _even(file, ((number, _split(line, " ", is_quoted)) for number, line in kept))
    sample = [(number, line) for number, line in start if not is_stray(line)]
    if separator == "\t" and (is_quoted or _are_quoted(sample)):
        is_quoted = True
        sample = list(unpadded(sample))
        lines = unpadded(lines)
    as_csv = _even(file, tabular.split_rows(lines, separator, trims=True, is_skipped=is_skipped))
    if separator != "\t" or _has_quoted_tabs(sample):
        return as_csv
    try:
        list(_even(file, ((number, _split(line, "\t")) for number, line in sample)))
    except UserError:  # only then may a quoted cell hold line breaks
        with contextlib.suppress(UserError):
            return peek(as_csv, file.sample_size)[1]
        raise
    # Such a cell may come after the sample. In a file with comments or blank lines, a lone quote
    # is more likely a word.
    may_join = sum(bool(_split(line, "\t")) for _, line in sample) == file.sample_size
    rows = tabular.tabbed_rows(lines, is_quoted, width if may_join else 0, is_skipped)
    return _even(file, ((n, cells if _split("\t".join(cells), "\t") else []) for n, cells in rows))


def _are_quoted(sample: list[Line]) -> bool:
    return tabular.are_quoted(unpadded(sample), joins_lines=False)


def _has_quoted_tabs(sample: list[Line]) -> bool:
    """Whether some quotes hold a tab, and all rows are as wide if that belongs to their cell."""
    if not any("\t" in cell for _, line in sample if '"' in line for cell in _PADDED.findall(line)):
        return False
    widths = {len(cells) for _, cells in tabular.split_rows(sample, "\t") if cells}
    return len(widths) == 1 and widths != {1}


def _even(file: TaskFile, rows: Iterable[Row]) -> Iterator[Row]:
    """The rows, up to a refusal of the first that is not as wide as the table."""
    start, rows = peek(rows, file.sample_size)
    filled = [row for row in start if row[1]]
    first, head = filled[0] if filled else (0, [""])
    used = max((place for place, cell in enumerate(head) if cell.strip()), default=0) + 1
    # A test set may keep the header of the labels that were cut from it.
    if head[used - 1].strip().lower() in LABEL_HEADERS:
        used -= all(len(cells) == used - 1 for _, cells in filled[1:])
    for number, cells in rows:
        if isinstance(cells, tabular.Unclosed):
            raise UserError(f"{file.path}:{number}: {tabular.UNCLOSED}.")
        if 0 < len(cells) < used or any(cell.strip() for cell in cells[len(head) :]):
            problem = f"{len(cells)} columns, but line {first} has {len(head)}."
            advice = "Is there a separator or a line break inside a text? Quote such a text."
            if cells[0].startswith("#"):
                advice += " If this is a comment, put a space after the `#`."
            raise UserError(f"{file.path}:{number}: {problem} {advice}")
        yield number, cells


def separator_for(file: TaskFile, width: int) -> str:
    """The one separator that splits a table without a header evenly, in `width` or more cells."""
    trial = dataclasses.replace(file, tally=WarningCounts())
    start, _ = peek(table_lines(file, file.sample_size), file.sample_size)
    fitting: list[str] = []
    problems = []
    for separator in f"{SEPARATORS} " if file.kind.labels_words else SEPARATORS:
        if "\t" in fitting or (fitting and separator == " "):
            break
        rows = tabular.split_rows(start, separator, is_skipped=lambda _, line: not is_data(line))
        if separator in "\t ":
            rows = ((n, _split(line, separator)) for n, line in start if is_data(line))
        first = next((cells for _, cells in rows if cells), [])
        try:
            if len(first) >= max(width, 2) or isinstance(first, tabular.Unclosed):
                peek(table_rows(trial, separator), file.sample_size)
                fitting.append(separator)
        except UserError as error:
            if separator == "\t":  # tabs are never there by chance
                raise
            problems.append(error)
    if len(fitting) > 1:
        both = " and ".join(f"`{separator}`" for separator in fitting)
        raise UserError(f"{file.path}: {both} both split all rows evenly. Add a header row.")
    if fitting:
        return fitting[0]
    if problems:
        raise problems[0]
    if width == 1:
        return tabular.ONE_COLUMN if file.suffix == ".csv" else "\t"
    raise NoLabelColumn(
        f"{file.path}: its first row has no column {width}. Check the task's `columns`, and remove "
        "any title.",
        sample_cells(line for _, line in start if is_data(line)),
    )


def sample_cells(lines: Iterable[str]) -> list[Cells]:
    """The cells of the first lines, split at any of the usual separators."""
    filled = itertools.islice(filter(str.strip, lines), 50)
    return [[cell.strip('" ') for cell in re.split(f"[{SEPARATORS}]", line)] for line in filled]


# Cells that hold a list, as JSON, Python or NumPy writes it.

_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++""")
_FLAT_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[,\s]*+)*+\]")


def are_lists(cells: Iterable[str]) -> bool:
    """Whether a column holds lists, apart from empty cells. `[` alone is a word."""
    verdicts = (list_in(cell) is not None for cell in cells if cell.strip())
    return next(verdicts, False) and all(verdicts)


def list_in(cell: str) -> list[Any] | None:
    cell = cell.strip()
    if cell[:1] + cell[-1:] != "[]":
        return None
    for parse in (json.loads, _from_python):
        try:
            value = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list):
            return [list(item) if isinstance(item, tuple) else item for item in value]
    return None


def _from_python(cell: str) -> Any:
    if _FLAT_LIST.fullmatch(cell):  # NumPy writes no commas, and Python would join its strings
        cell = f"[{', '.join(_ITEM.findall(cell))}]"
    with warnings.catch_warnings(action="ignore"):  # of unknown escapes
        return ast.literal_eval(cell)


# Cells that a spreadsheet would run. A signed number is only a number.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*+(?![+-]\d+([.,]\d+)?\Z)[=+@-])")


def as_text(cell: str) -> str:
    """The cell, with an apostrophe in front if it starts like a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def without_apostrophes(cell: str) -> str:
    """The cell without leading apostrophes that `as_text` may have added."""
    return cell.lstrip("'") if re.match(r"'+[\s=+@-]", cell) else cell
