"""Whether a text is for its target, against it, or neither, scored as in SemEval-2016 task 6."""

from collections.abc import Sequence

import numpy as np

from bert_flax.errors import UserError
from tasks.kinds.classification import Classification
from tasks.kinds.kind import Statistics, Weights, count_correct, percent, totals
from tasks.labels.example import Example, Labels

_SIDES = {"favor": 0, "favour": 0, "against": 1}


class Stance(Classification):
    """Classification whose headline is the mean F1 of FAVOR and AGAINST."""

    name = "stance"
    headlines = ("stance_f1",)
    metrics = ("stance_f1", "micro_f1", "macro_f1")
    label_headers = ("stance", *Classification.label_headers)

    def check(self, where: str, examples: Sequence[Example]) -> None:
        if not any(label.lower() in _SIDES for label in self.classes(examples)):
            raise UserError(
                f"{where}: `stance` is scored on the labels FAVOR and AGAINST, and neither is "
                "here. Name numbered labels in the task's `labels`, or use `kind: classification`."
            )

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        """Six counts for each item.

        Two are the true positives of FAVOR and AGAINST, two are their gold plus predicted labels,
        and the last two are for accuracy.
        """
        true, found = (
            np.array([_SIDES.get(label.lower(), -1) for (label,) in side])[:, None] == [0, 1]
            for side in (gold, predicted)
        )
        return np.hstack([true & found, 1.0 * true + found, count_correct(gold, predicted)])

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        sums = totals(statistics, weights)
        sides = percent(2 * sums[:2], sums[2:4])
        return {"stance_f1": sides.mean(axis=0), "micro_f1": percent(*sums[4:])}
