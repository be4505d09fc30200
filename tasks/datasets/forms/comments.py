"""Comment lines, in files where `#` can also be a word or start a hashtag."""

import re

Lines = list[tuple[int, str]]

_COMMENT = re.compile(r"#+( |$)")
_METADATA = re.compile(r"# (\S+ ?=|(newdoc|newpar|sentence|sent_id|id)\b)")
_NUMBERED = re.compile(r"\d+([-.]\d+)?[\t ]")
_HASHTAG = re.compile(r"#\w+\s*")


def is_comment(line: str) -> bool:
    """Whether the line starts like a comment. A hashtag does not: it has no space after the `#`."""
    return bool(_COMMENT.match(line))


def has_tabs(lines: Lines) -> bool:
    return any("\t" in line.rstrip(" \t") for _, line in lines if not _METADATA.match(line))


def without_comments(lines: Lines) -> Lines:
    """Remove the comments from a file with a word on each line.

    A line with `#` or `#Korrika` and then a label is a word, and stays.
    """
    plain = [(number, line) for number, line in lines if line[:1] != "#"]
    filled = [line for _, line in plain if line.strip() and not line.startswith("-DOCSTART-")]
    if len(plain) == len(lines):
        return lines
    separator = "\t" if has_tabs(plain if filled else lines) else " "
    rows = [_cells(line, separator) for line in filled]
    if rows and all(map(_NUMBERED.match, filled)) and len(rows[0]) > 2:  # no word comes first
        return [(n, line) for n, line in lines if line[:1] != "#" or _is_header(line, separator)]
    widths = set(map(len, rows))
    has_plain_tags = any(_is_plain_word(row[-1]) for row in rows)
    kept: Lines = []
    for number, line in lines:
        if line[:1] == "#":
            cells = _cells(line, separator)
            if _METADATA.match(line) or (line[:2] == "# " and " " in cells[0] and len(cells) == 1):
                continue
            # Above a sentence, it is a comment if it does not look like the file's other rows.
            is_odd = len(cells) not in widths and not _HASHTAG.fullmatch(line)
            is_odd |= line[:2] == "# " and _is_plain_word(cells[-1]) and not has_plain_tags
            if rows and is_odd and not (kept and kept[-1][1].strip()):
                continue
        kept.append((number, line))
    return kept


def _cells(line: str, separator: str) -> list[str]:
    cells = line.rstrip(" \t").split(separator)
    return cells if separator == "\t" else list(filter(None, cells))


def _is_header(line: str, separator: str) -> bool:
    """Whether the line is a header that calls the column of word numbers `#`."""
    first, *others = _cells(line, separator)
    return separator == "\t" and first == "#" and len(others) > 1 and all(map(str.isalpha, others))


def _is_plain_word(cell: str) -> bool:
    return cell.isalpha() and not cell.isupper()
