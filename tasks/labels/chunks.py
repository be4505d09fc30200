"""Entity tags as conlleval reads them, in IOB1, IOB2, BIOES or BILOU."""

from collections.abc import Sequence

Chunk = tuple[int, int, str]  # the first word, the word after the last, and the type


def is_entity_tag(tag: str) -> bool:
    prefix, _, kind = tag.partition("-")
    return tag in ("O", "o") or (prefix.upper() in set("BIESLU") and bool(kind))


def chunks(tags: Sequence[str]) -> list[Chunk]:
    found: list[Chunk] = []
    open_kind = None
    for index, tag in enumerate(tags):
        prefix, _, kind = tag.partition("-")
        prefix = prefix.upper()
        if prefix in "IEL" and kind == open_kind:
            found[-1] = (found[-1][0], index + 1, kind)
        elif prefix != "O":
            found.append((index, index + 1, kind))
        open_kind = kind if prefix in "BI" else None
    return found


def to_iob2(tags: Sequence[str]) -> tuple[str, ...]:
    return tags_of(chunks(tags), len(tags))


def tags_of(found: Sequence[Chunk], length: int) -> tuple[str, ...]:
    """In IOB2."""
    converted = ["O"] * length
    for start, end, kind in found:
        converted[start:end] = [f"B-{kind}"] + [f"I-{kind}"] * (end - start - 1)
    return tuple(converted)
