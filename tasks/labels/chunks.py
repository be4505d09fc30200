"""Entity tags as conlleval reads them, in IOB1, IOB2, BIOES or BILOU."""

from collections.abc import Sequence

Chunk = tuple[int, int, str]  # the first word, the word after the last, and the type


def is_entity_tag(tag: str) -> bool:
    prefix, _, entity_type = tag.partition("-")
    return tag in ("O", "o") or (prefix.upper() in set("BIESLU") and bool(entity_type))


def chunks(tags: Sequence[str]) -> list[Chunk]:
    found: list[Chunk] = []
    open_type = None
    for index, tag in enumerate(tags):
        if tag == "O":
            open_type = None
            continue
        prefix, _, entity_type = tag.partition("-")
        prefix = prefix.upper()
        if prefix in "IEL" and entity_type == open_type:
            found[-1] = (found[-1][0], index + 1, entity_type)
        elif prefix != "O":
            found.append((index, index + 1, entity_type))
        open_type = entity_type if prefix in "BI" else None
    return found


def to_iob2(tags: Sequence[str]) -> tuple[str, ...]:
    return tags_of(chunks(tags), len(tags))


def tags_of(found: Sequence[Chunk], length: int) -> tuple[str, ...]:
    """The IOB2 tags of a sentence of `length` words that has these chunks."""
    converted = ["O"] * length
    for start, end, entity_type in found:
        converted[start:end] = [f"B-{entity_type}"] + [f"I-{entity_type}"] * (end - start - 1)
    return tuple(converted)
