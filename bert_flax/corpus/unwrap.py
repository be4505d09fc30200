"""Rejoining lines that were broken to fit a width."""

import regex

from bert_flax.language.characters import is_unspaced

_WORD = regex.compile(r"\w+")
_BROKEN = regex.compile(r"(\w+)[-\u00ad]$", regex.REVERSE)


def unwrap(lines: list[str]) -> list[str]:
    """Join wrapped lines. A break stays at a blank line, or where the next word had room.

    A line that starts in lower case always goes on from the one before.
    """
    lines = [line.strip() for line in lines]
    widths = sorted(len(line) for line in lines if line) or [0]
    width, seen = widths[len(widths) * 3 // 4], set(_WORD.findall(" ".join(lines).lower()))
    found: list[list[str]] = []
    for before, line in zip(["", *lines], lines, strict=False):
        if not line:
            continue
        first_word = line[:1] if is_unspaced(line[:2]) else line.partition(" ")[0]
        fitted = len(before) + len(first_word) < 0.85 * width
        if not before or (fitted and not line[0].islower()):
            found.append([line])
        elif (head := _BROKEN.search(before)) and (tail := _WORD.match(line)):
            # The hyphen may belong to a compound, so drop it only if the word occurs without it.
            if (head[1] + tail[0]).lower() in seen:
                found[-1][-1] = found[-1][-1][:-1]
            found[-1].append(line)
        elif is_unspaced(before[-2:]) and is_unspaced(line[:2]):
            found[-1].append(line)
        else:
            found[-1] += [" ", line]
    return ["".join(parts) for parts in found]
