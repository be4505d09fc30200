"""Checks on a task's splits as a whole: for misread files, misspelt labels and leaks."""

import collections
import unicodedata
from collections.abc import Collection, Iterator, Mapping

from bert_flax.errors import UserError
from tasks.datasets.copies import copies_in
from tasks.kinds import Kind
from tasks.labels.example import Example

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
