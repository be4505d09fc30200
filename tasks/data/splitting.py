"""Choosing the items of a dev set, of folds and of smaller training sets.

Items are returned as indices into the given list, and no choice depends on the run's seed.
Neighbouring sentences share names and topics, so they stay on the same side of a cut.
"""

import collections
import itertools
import math
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import regex

from bert_flax.errors import UserError
from tasks.kinds import Kind
from tasks.kinds.example import Example, Inputs, hashed
from tasks.kinds.spans import SpanWords

_UNSEEN = regex.compile(r"[\s\p{Cf}]+")


def identity(kind: Kind, inputs: Inputs) -> Inputs:
    """A key that copies share, whatever their letter case, spacing and Unicode form."""
    texts = ["".join(inputs)] if kind.labels_words else inputs
    return tuple(map(_folded, texts))


def copies_in(kind: Kind, examples: Sequence[Example], others: Iterable[Example]) -> list[int]:
    """The indices of the `examples` that are among the `others`."""
    taken = {identity(kind, other.inputs) for other in others} if examples else set()
    keys = (identity(kind, example.inputs) for example in examples if taken)
    return [index for index, key in enumerate(keys) if key in taken]


def non_copies(kind: Kind, examples: Sequence[Example], others: Iterable[Example]) -> list[int]:
    return sorted(set(range(len(examples))).difference(copies_in(kind, examples, others)))


def without_copies(
    kind: Kind, examples: Sequence[Example], others: Iterable[Example]
) -> list[Example]:
    return [examples[index] for index in non_copies(kind, examples, others)]


def merge_annotators(kind: Kind, examples: Sequence[Example]) -> dict[int, Example]:
    """The examples that remain, by their index.

    doccano gives each annotator every text, without labels where another did the work. The first
    such copy takes the other's labels, and further ones are dropped.
    """
    texts = ["".join("".join(example.inputs).split()) for example in examples]
    blank = {text for text, item in zip(texts, examples, strict=True) if _is_blank(kind, item)}
    done = {text for text, item in zip(texts, examples, strict=True) if not _is_blank(kind, item)}
    if 10 * len(blank & done) < max(len(done), 1):  # so few are chance, or corrections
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


Documents = Sequence[int | None]  # each item's document, where its file marks them
Unit = list[int]  # the items that stay together

DEV_PARTS = 10  # dev is a tenth of the training set
_MOST_BLOCKS = 10  # in a dev set or a fold, for each class
_QUANTILES = 5  # a regression is stratified by quantiles, in place of classes


def scattered_dev(count: int) -> set[int]:
    order = np.random.default_rng(0).permutation(count)
    return set(order[: max(1, round(0.1 * count))].tolist())


def contiguous_dev(
    kind: Kind, examples: Sequence[Example], documents: Documents
) -> tuple[set[int], str]:
    """About a tenth of the items, in whole documents or blocks from all over the list.

    Also returns which of the two they are: "documents" or "blocks".
    """
    cuts = {"documents": documents} if len(set(documents) - {None}) > 1 else {}
    cuts["blocks"] = [None] * len(examples)
    for name, marks in cuts.items():
        strata = _units(kind, examples, marks, DEV_PARTS)
        for keeps_classes in (True, False):  # with many rare tags, every block has a unique one
            dev = set(_every_tenth(kind, examples, strata, keeps_classes))
            if 2 * DEV_PARTS * len(dev) >= len(examples):
                return dev, name
    # No class has five items.
    units = [unit for stratum in sorted(strata, key=len, reverse=True) for unit in stratum[-1:]]
    dev = {place for unit in units[: max(1, len(examples) // DEV_PARTS)] for place in unit}
    return dev if len(dev) < len(examples) else {0}, "blocks"


def with_every_class(kind: Kind, examples: Sequence[Example], dev: set[int]) -> set[int]:
    """Dev, with a tenth of the items of each class that it lacks, if training keeps some too."""
    dev = set(dev)
    for name in sorted(kind.classes(examples)):
        having = [place for place, item in enumerate(examples) if name in kind.classes([item])]
        if dev.isdisjoint(having):
            dev.update(having[1::DEV_PARTS])
    return dev


def stable_test(kind: Kind, examples: Sequence[Example], documents: Documents) -> set[int]:
    """About a fifth of the items, chosen by their text, so that they stay as the file grows.

    A document goes as its first item does. So does a block of sentences, which starts at about
    every fifth.
    """
    test = set()
    is_taken = False
    for place, example in enumerate(examples):
        number = int(hashed("\t".join(identity(kind, example.inputs))), 16)
        if documents[place] is None:
            is_whole = not kind.labels_words or isinstance(example.inputs, SpanWords)
            starts = is_whole or number % 5 == 0
        else:
            starts = not place or documents[place] != documents[place - 1]
        if starts:
            is_taken = number // 5 % 5 == 0
        if is_taken:
            test.add(place)
    return test


def folds_of(
    kind: Kind, examples: Sequence[Example], documents: Documents, count: int
) -> list[int]:
    """Each item's fold, from 1. A fold stays empty only if there are too few units."""
    folds = [0] * len(examples)
    sizes = [0] * count
    for stratum in _units(kind, examples, documents, count):
        shares = [0] * count
        for unit in sorted(stratum, key=len, reverse=True):
            fold = min(range(count), key=lambda n: (shares[n], sizes[n]))
            shares[fold] += len(unit)
            sizes[fold] += len(unit)
            for place in unit:
                folds[place] = fold + 1
    return folds


def subset_order(kind: Kind, examples: Sequence[Example]) -> list[int]:
    """A random order of the items, whose prefixes are the smaller training sets.

    Every prefix has the classes in about their overall proportions, and the first items have at
    least two labels between them.
    """
    random = np.random.default_rng(0)
    ranks = dict[int, float]()
    for stratum in sorted(_strata(kind, examples), key=len, reverse=True):
        shuffled = random.permutation(stratum).tolist()
        ranks |= {place: rank / len(stratum) for rank, place in enumerate(shuffled)}
    order = sorted(ranks, key=ranks.__getitem__)
    first = []
    labels = set[str]()
    for place in order:  # most sentences may have no entity, and nothing is learnt from one label
        if len(labels) < 2 and not labels.issuperset(examples[place].labels):
            first.append(place)
            labels.update(examples[place].labels)
    return list(dict.fromkeys([*first, *order]))


def _strata(kind: Kind, examples: Sequence[Example]) -> list[list[int]]:
    """The indices of the items of each class. A text with several labels goes under its rarest."""
    if kind.labels_words:
        return [list(range(len(examples)))]
    if not kind.has_classes:
        order = np.argsort([float(example.labels[0]) for example in examples], kind="stable")
        return [sorted(part.tolist()) for part in np.array_split(order, _QUANTILES) if len(part)]
    uses = collections.Counter(label for example in examples for label in example.labels)
    strata = collections.defaultdict(list)
    for place, example in enumerate(examples):
        strata[min(example.labels, key=uses.__getitem__, default=None)].append(place)
    return list(strata.values())


def _units(
    kind: Kind, examples: Sequence[Example], documents: Documents, parts: int
) -> list[list[Unit]]:
    """For each class, in file order, the groups of items that must stay together.

    A group is a document or else a block of neighbouring items, with enough blocks to share among
    `parts`. An item that is in no document joins the group of its first duplicate.
    """
    together: dict[object, Unit] = {}
    for place, (example, document) in enumerate(zip(examples, documents, strict=True)):
        key = identity(kind, kind.texts(example.inputs)) if document is None else document
        together.setdefault(key, []).append(place)
    by_first = {unit[0]: unit for unit in together.values()}
    blocks = parts * min(_MOST_BLOCKS, math.ceil(math.sqrt(len(examples) / parts) / 2))
    strata = []
    for stratum in _strata(kind, examples):
        firsts = [place for place in stratum if place in by_first]
        units = [by_first[place] for place in firsts if documents[place] is not None]
        loose = [place for place in firsts if documents[place] is None]
        count = math.ceil(blocks * len(loose) / max(1, len(firsts)))
        edges = [-(-n * len(loose) // count) for n in range(count + 1)] if loose else []
        for start, end in itertools.pairwise(dict.fromkeys(edges)):
            units.append([place for first in loose[start:end] for place in by_first[first]])
        strata += [sorted(units)] if units else []
    return strata


def _every_tenth(
    kind: Kind, examples: Sequence[Example], strata: list[list[Unit]], keeps_classes: bool
) -> Iterator[int]:
    """The indices of the dev items.

    A unit is taken whenever dev has fallen behind its tenth, unless the unit is too large. With
    `keeps_classes`, the last unit that has some class is always left for training.
    """

    def classes(unit: Unit) -> set[str]:
        return kind.classes(examples[place] for place in unit) if keeps_classes else set()

    left = collections.Counter(name for units in strata for unit in units for name in classes(unit))
    for units in strata:
        total = sum(map(len, units))
        passed = 0
        taken = 0
        usual = total / len(units)  # going by a unit's own size would favour short documents
        for unit in units:
            is_due = DEV_PARTS * (taken + usual / 2) <= passed + usual
            fits = DEV_PARTS * (taken + len(unit)) <= 2 * total
            if is_due and fits and all(left[name] > 1 for name in classes(unit)):
                left.subtract(classes(unit))
                taken += len(unit)
                yield from unit
            passed += len(unit)


# Checks on a task's splits as a whole: for misread files, misspelt labels and leaks.

Splits = Mapping[str, list[Example]]


def check_splits(name: str, kind: Kind, splits: Splits, declared: Collection[str]) -> None:
    """Refuse splits that were probably misread. `declared` is the task's `labels`."""
    has_pairs = any(len(example.inputs) == 2 for split in splits.values() for example in split)
    for split, examples in splits.items():
        singles = [example.inputs[0] for example in examples if len(example.inputs) == 1]
        if singles and has_pairs and not kind.labels_words:
            raise UserError(
                f"tasks.{name}: some items are pairs of texts, and some are not. The first that is "
                f"not is in {split}: `{' '.join(singles[0].split())[:40]}`."
            )
        parts = [part for example in examples for part in example.inputs]
        if 2 * sum(not part.strip() for part in parts) > len(parts):
            raise UserError(f"tasks.{name}.{split}: most texts are empty. Is it the right column?")
        kind.check(f"tasks.{name}.{split}", examples)
    if not kind.is_case_sensitive and not declared and (alike := _spelt_alike(kind, splits)):
        raise UserError(
            f"tasks.{name}: {alike} would be different labels. Spell them in one way or, if they "
            "do differ, list all labels in the task's `labels`."
        )


def findings(kind: Kind, splits: Splits) -> Iterator[str]:
    """Warnings about the splits, of which only `train` is required."""
    test = splits.get("test", [])
    for split, other in (("test", "train"), ("test", "dev"), ("dev", "train")):
        repeated = len(copies_in(kind, splits.get(split, ()), splits.get(other, ())))
        if repeated:
            yield f"{repeated} {split} item(s) also occur in {other}."
    for split in ("dev", "test"):
        if unseen := sorted(kind.classes(splits.get(split, ())) - kind.classes(splits["train"])):
            shown = ", ".join(unseen[:10])
            yield f"{split} has labels that train lacks, which will count as errors: {shown}"
    for split, examples in splits.items():
        if empty := sum(not "".join(example.inputs).strip() for example in examples):
            yield f"{empty} {split} item(s) have no text."
        yield from kind.findings(split, examples)
    if alike := _spelt_alike(kind, splits):
        yield f"{alike} count as different labels."
    if len(only := kind.classes(test)) == 1 and len(test) > 1:
        yield (
            f"every test label is `{min(only)}`. If that is a placeholder, empty the column, "
            "and dev is reported instead."
        )


def plain_spelling(label: str) -> str:
    """The label in lower case, without a final full stop or invisible characters."""
    plain = unicodedata.normalize("NFKC", label).casefold()
    plain = "".join(c for c in plain if unicodedata.category(c) != "Cf").strip()
    return plain.removesuffix(".") if plain[-2:-1].isalpha() else plain


def _spelt_alike(kind: Kind, splits: Splits) -> str | None:
    """The first group of labels that have the same `plain_spelling`, quoted for a message."""
    spellings = collections.defaultdict(list)
    for label in sorted(set().union(*map(kind.classes, splits.values()))):
        spellings[plain_spelling(label)].append(f"`{repr(label)[1:-1]}`")
    return next((" and ".join(alike) for alike in spellings.values() if len(alike) > 1), None)
