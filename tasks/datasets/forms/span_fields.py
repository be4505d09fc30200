"""Reading a record's two spans, from word indices as in SuperGLUE's WSC, or from offsets."""

import re
from collections.abc import Sequence
from typing import Any

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.language.characters import is_unspaced
from tasks.labels.mentions import Mention
from tasks.labels.visible import visible

_FROM_ONE = "span(s) lie one word before their index, which is taken to count from 1"
_ELSEWHERE = "span(s) are not at their index, and are taken from their one place in the text"
_INSIDE_WORD = (
    "span(s) start or end inside a word. Offsets should count characters from 0, and an end is "
    "the place after the last one"
)


def span_fields(present: dict[str, Any], texts: Sequence[str], where: str) -> dict[str, Any]:
    """The record's `mentions`, and any warnings as `notes`. It is empty if no spans are given.

    `present` has the record's fields, under their names in lower case.
    """
    if isinstance(target := present.get("target"), dict):
        present = present | {name.strip().lower(): value for name, value in target.items()}
    if not present.keys() & {"start1", "span1_index"}:
        return {}
    find = _by_characters if "start1" in present else _by_words
    mentions, notes = [], []
    for number, at in ((1, 0), (2, len(texts) - 1)):
        start, end, note = find(present, number, texts[at], where)
        mentions.append(Mention(at, start, end))
        notes += [note] if note else []
    return {"mentions": mentions, "notes": notes}


def _by_characters(
    present: dict[str, Any], number: int, whole: str, where: str
) -> tuple[int, int, str]:
    """The start and end of span `number` from its offsets, and a warning or an empty string."""
    start, end = (_offset(present, f"{edge}{number}", where) for edge in ("start", "end"))
    span = whole[start:end]
    if end > len(whole) or not visible(span).strip():
        raise UserError(
            f"{where}: `start{number}` and `end{number}` are {start} and {end}, which is no span "
            f"of words in a text of {len(whole)} characters."
        )
    quoted = present.get(f"span{number}_text")
    if quoted is not None and str(quoted).strip() != span.strip():
        raise UserError(
            f"{where}: `span{number}_text` is `{str(quoted)[:40]}`, but characters {start} to "
            f"{end} are `{span[:40]}`."
        )
    start, end = end - len(span.lstrip()), start + len(span.rstrip())
    joints = (whole[edge - 1 : edge + 1] for edge in (start, end) if 0 < edge < len(whole))
    is_inside = any(joint.isalpha() and not is_unspaced(joint) for joint in joints)
    return start, end, _INSIDE_WORD if is_inside else ""


def _by_words(present: dict[str, Any], number: int, whole: str, where: str) -> tuple[int, int, str]:
    """The start and end of span `number` from its word index, and a warning or an empty string.

    The match is loose, because a published span may differ from the text in letter case, or lack a
    word's punctuation.
    """
    index = _offset(present, f"span{number}_index", where)
    quoted = text.string(text.field(present, f"span{number}_text", where), where).split()
    words = [word.span() for word in re.finditer(r"\S+", whole)]
    exact = r"\s+".join(map(re.escape, quoted)) or "(?!)"
    for pattern in (rf"(?<!\w){exact}(?!\w)", rf"(?i)(?<!\w){exact}(?!\w)", exact):
        for place, note in ((index, ""), (index - 1, _FROM_ONE)):
            if 0 <= place < len(words):
                found = re.compile(pattern).search(whole, words[place][0])
                if found and found.start() < words[place][1]:
                    return *found.span(), note
    if len(anywhere := list(re.finditer(rf"(?i)(?<!\w){exact}(?!\w)", whole))) == 1:
        return *anywhere[0].span(), _ELSEWHERE
    raise UserError(
        f"{where}: `{' '.join(quoted)[:40]}` is not at word {index} of the text. "
        f"`span{number}_index` counts the words between spaces, from 0."
    )


def _offset(present: dict[str, Any], name: str, where: str) -> int:
    value = text.field(present, name, where)
    if not (digits := re.fullmatch(r"\s*(\d{1,9})(\.0)?\s*", str(value))):
        raise UserError(f"{where}: `{name}` must be a number from 0 up, not `{str(value)[:40]}`.")
    return int(digits[1])
