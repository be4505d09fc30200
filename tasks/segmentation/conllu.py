"""The tokens of a CoNLL-U file as they were written, which its words alone do not show."""

import itertools
import re
from collections.abc import Iterable, Iterator

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language.characters import is_unspaced
from tasks.labels.visible import plain
from tasks.segmentation.multiword import Token

_ID = re.compile(r"(\d{1,6})(?:([-.])(\d{1,6}))?")
_COLUMNS = 10


def read_tokens(path: Path) -> list[list[Token]]:
    """Each sentence's tokens. A file that is gone, or is not CoNLL-U, has none."""
    try:
        groups = itertools.groupby(_rows(path), key=bool)
        return [_joined(_tokens(rows)) for is_sentence, rows in groups if is_sentence]
    except UserError:
        return []


def _rows(path: Path) -> Iterator[list[str]]:
    for number, line in text.lines(path):
        line = plain(line).strip()
        columns = [cell.strip() for cell in line.split("\t" if "\t" in line else None)]
        if not columns or (len(columns) == _COLUMNS and _ID.fullmatch(columns[0])):
            yield columns
        elif not line.startswith("#") and columns[0].upper() != "ID":
            raise UserError(f"{path}:{number}: this is not CoNLL-U.")


def _tokens(rows: Iterable[list[str]]) -> Iterator[tuple[Token, bool]]:
    """Each token, and whether a space follows. Empty nodes such as 1.1 are not written."""
    written = [row for row in rows if "." not in row[0]]
    forms = {int(row[0]): row[1] for row in written if "-" not in row[0]}
    done = 0
    for row in written:
        first, _, last = row[0].partition("-")
        if int(first) > done:
            done = min(int(last or first), len(forms))
            words = tuple(forms[n] for n in range(int(first), done + 1) if n in forms)
            yield (
                Token(row[1], words or (row[1],), bool(last)),
                "spaceafter=no" not in row[-1].lower(),
            )


def _joined(tokens: Iterable[tuple[Token, bool]]) -> list[Token]:
    """Some treebanks have no range for `cannot` or `10km`, only `SpaceAfter=No`."""
    joined: list[Token] = []
    is_open = False
    for token, has_space in tokens:
        joint = joined[-1].text[-1:] + token.text[:1] if is_open else ""
        if joint.isalnum() and not is_unspaced(joint):
            before = joined.pop()
            has_range = before.has_range or token.has_range
            token = Token(before.text + token.text, before.words + token.words, has_range)
        joined.append(token)
        is_open = not has_space
    return joined
