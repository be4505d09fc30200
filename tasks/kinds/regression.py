"""A number for each text or pair of texts, such as a rating or a similarity."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from bert_flax.errors import UserError
from tasks.kinds.classification import TextKind
from tasks.kinds.example import ColumnsError, Example, Labels, Record, WarningCounts
from tasks.kinds.kind import Answer, Problem, Scores, Statistics, Weights, totals
from tasks.kinds.naming import is_placeholder, label_of

# A number with each decimal mark. The other mark, a space or an apostrophe may group thousands.
_NUMBERS = {
    mark: re.compile(rf"[-+]?(\d*|(?!0)\d{{1,3}}([{other} '’]\d{{3}})+)([{mark}]\d*)?(e[-+]?\d+)?")
    for mark, other in (".,", ",.")
}


class Regression(TextKind):
    name = "regression"
    problem = Problem.NUMBER
    headlines = ("pearson", "spearman")
    label_headers = (
        *("label", "score", "similarity", "similarity_score", "relatedness", "relatedness_score"),
        *("rating", "stars", "target", "value", "number", "labels"),
    )
    label_studio_types = ("rating", "number", "choices")
    has_classes = False
    lowest_score = -100
    in_transformers = "none"

    def examples(
        self, records: list[Record], names: Sequence[str], tally: WarningCounts
    ) -> Iterator[Example]:
        rated = [(record, _readings(record.fields["label"], record.where)) for record in records]
        mark = _decimal_mark([(record.where, readings) for record, readings in rated])
        values = [readings[mark] for _, readings in rated]
        if len(values) > 3 and values[-1] and math.isclose(values[-1], sum(values[:-1])):
            tally.add("row(s) have the sum of all above. Remove any total", rated[-1][0].where)
        for record, readings in rated:
            low = min(readings.values())
            high = max(readings.values())
            if low != high and mark not in (written := str(record.fields["label"])):
                raise UserError(
                    f"{record.where}: `{written}` could be {low:g} or {high:g}. Write it without "
                    "a mark for thousands, and use decimal points in the whole file."
                )
            yield Example(self.inputs(record), (repr(readings[mark]),))

    def recognises(self, label: str) -> bool:
        return bool(_parse(label))

    def is_placeholder(self, label: str, known: Collection[str]) -> bool:
        """Whether the label is hidden. -1 is only if it lies far below the training values."""
        if is_placeholder(label) and (readings := _parse(label)):
            return readings["."] < 2 * min(map(float, known))
        return is_placeholder(label)

    def is_filler(self, label: str) -> bool:
        """Always true: no correlation can be computed if every test label is the same."""
        return True

    def encode_labels(self, labels: Labels) -> dict[str, Any]:
        return {"label": float(labels[0])}

    def decode_labels(self, record: Any) -> Labels:
        if not isinstance(value := record["label"], float):
            raise TypeError
        return (repr(value),)

    def log_confidences(
        self, classes: Sequence[str], predictions: Sequence[Answer]
    ) -> tuple[np.ndarray, np.ndarray]:
        """A number comes with no confidence."""
        return np.full(len(predictions), np.log(0.5)), np.zeros(0)

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        return _moments(_values(gold), _values(predicted))

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        return {"pearson": _correlation(statistics, weights)}

    def other_scores(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
        from scipy.stats import rankdata

        moments = _moments(rankdata(_values(gold)), rankdata(_values(predicted)))
        return {"spearman": float(_correlation(moments, np.ones(len(gold))))}

    def vote(self, answers: Sequence[Labels]) -> Labels:
        return (repr(float(_values(answers).mean())),)

    def show_labels(self, labels: Labels) -> str:
        value = float(labels[0])
        return np.format_float_positional(value, 4, fractional=abs(value) >= 1, trim="-")


def _parse(label: str) -> dict[str, float]:
    """The number's value under each decimal mark that fits it: `1,234` may be 1234 or 1.234."""
    label = unicodedata.normalize("NFKC", label).lower().strip()
    label = label.translate(str.maketrans("−–٫٬", "--. "))
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if pattern.fullmatch(label) and re.match(r"[^e]*\d", label):
            readings[mark] = float(re.sub(rf"[^-+\de{mark}]", "", label).replace(",", "."))
    return {mark: value + 0.0 for mark, value in readings.items() if math.isfinite(value)}


def _readings(value: Any, where: str) -> dict[str, float]:
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if not (readings := _parse(label := label_of(value, where))):
        raise ColumnsError(
            f"{where}: the label `{label[:40]}` is not a number, such as 3.5. Correct it, or name "
            "the column of numbers in the task's `columns`. For names use `kind: classification`."
        )
    return readings if isinstance(value, str) else dict.fromkeys(_NUMBERS, readings["."])


def _decimal_mark(numbers: list[tuple[str, dict[str, float]]]) -> str:
    """The file's decimal mark: a point, unless some number can only be read with a comma."""
    marks = list(_NUMBERS)
    for where, readings in numbers:
        if not (marks := [mark for mark in marks if mark in readings]):
            raise UserError(
                f"{where}: this file has both decimal points and decimal commas. Use one of them."
            )
    return marks[0]


def _values(labels: Sequence[Labels]) -> np.ndarray:
    return np.array([float(label) for (label,) in labels])


def _moments(gold: np.ndarray, predicted: np.ndarray) -> Statistics:
    """For each item, the terms that a correlation sums: 1, x, y, x², y² and xy.

    Both sides are centred and scaled first, so that the sums of squares lose no precision.
    """
    x, y = (values - np.median(values) for values in (gold, predicted))
    x, y = (values / (np.abs(values).max() or 1) for values in (x, y))
    return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=-1)


def _correlation(moments: Statistics, weights: Weights) -> np.ndarray:
    """Pearson's correlation, in percent. It is 0 if either side is constant."""
    count, x, y, xx, yy, xy = totals(moments, weights)
    x_variance = count * xx - x * x
    y_variance = count * yy - y * y
    varies = (x_variance > 1e-12 * count * xx) & (y_variance > 1e-12 * count * yy)
    scale = np.sqrt(np.where(varies, x_variance * y_variance, 1))
    return np.where(varies, 100 * (count * xy - x * y) / scale, 0).clip(-100, 100)
