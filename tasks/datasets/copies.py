"""Items that occur twice: in two splits, or in the files of two annotators."""

import unicodedata
from collections.abc import Iterable, Sequence

import regex

from tasks.kinds import Kind
from tasks.labels.example import Example, Inputs

_UNSEEN = regex.compile(r"[\s\p{Cf}]+")


def identity(kind: Kind, inputs: Inputs) -> Inputs:
    """A key that copies share, whatever their letter case, spacing and Unicode form."""
    texts = ["".join(inputs)] if kind.labels_words else inputs
    return tuple(map(_folded, texts))


def non_copies(kind: Kind, examples: Sequence[Example], others: Iterable[Example]) -> list[int]:
    """The indices of the `examples` that are not among the `others`."""
    taken = {identity(kind, other.inputs) for other in others} if examples else set()
    keys = (identity(kind, example.inputs) for example in examples)
    return [index for index, key in enumerate(keys) if not taken or key not in taken]


def copies_in(kind: Kind, examples: Sequence[Example], others: Iterable[Example]) -> list[int]:
    """The indices of the `examples` that are among the `others`."""
    return sorted(set(range(len(examples))).difference(non_copies(kind, examples, others)))


def without_copies(
    kind: Kind, examples: Sequence[Example], others: Iterable[Example]
) -> list[Example]:
    return [examples[index] for index in non_copies(kind, examples, others)]


def merge_annotators(kind: Kind, files: Sequence[Sequence[Example]]) -> dict[int, Example]:
    """The examples that remain of the files, by their index in all files together.

    doccano gives each annotator every text, without labels where another did the work. The first
    such copy takes the other's labels, and further ones are dropped.
    """
    examples = [example for file in files for example in file]
    texts = ["".join("".join(example.inputs).split()) for example in examples]
    blank = {text for text, item in zip(texts, examples, strict=True) if _is_blank(kind, item)}
    done = {text for text, item in zip(texts, examples, strict=True) if not _is_blank(kind, item)}
    # In a single file a few repeats are chance, unless it was joined from several exports.
    is_chance = len(files) == 1 and 10 * len(blank & done) < len(done)
    if is_chance or blank.isdisjoint(done):
        return dict(enumerate(examples))
    merged: dict[int, Example] = {}
    first_index: dict[str, int] = {}
    for index, (text, example) in enumerate(zip(texts, examples, strict=True)):
        first = first_index.setdefault(text, index)
        if first == index:
            merged[index] = example
        elif not _is_blank(kind, example):
            merged[first if _is_blank(kind, merged[first]) else index] = example
    return merged


def _is_blank(kind: Kind, example: Example) -> bool:
    return kind.has_classes and all(map(kind.is_filler, example.labels))


def _folded(text: str) -> str:
    plain = unicodedata.normalize("NFKC", _UNSEEN.sub("", text))
    # Going through capitals, and dropping the dot that İ leaves, joins Turkish's two kinds of i.
    folded = plain.upper().casefold().replace("i\u0307", "i")
    return unicodedata.normalize("NFKC", folded)
