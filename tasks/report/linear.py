"""The note on a system that mixes a linear model's scores into its encoder's."""

import statistics
from collections.abc import Sequence
from typing import Any

from tasks.kinds import Kind
from tasks.report.parts import metric_name

Rows = Sequence[dict[str, Any]]  # one system's seeds on one task, as in results.json


def mixes_in_linear(rows: Rows) -> bool:
    return any(row["details"].get("linear_weight") for row in rows)


def linear_note(rows: Rows, kind: Kind, titles: tuple[str, str] | None = None) -> str | None:
    """The note, or None if the system has no linear part. `titles` are the system's and task's."""
    if not rows or not all("linear_weight" in row["details"] for row in rows):
        return None
    system, task = titles or (rows[0]["system"], rows[0]["task"])
    metric = kind.headlines[0]
    model = "a perceptron" if kind.labels_words else "an SVM"
    if not mixes_in_linear(rows):
        return f"On {task}, dev gave no weight to the linear part of {system}, {model}."
    weights = sorted(row["details"]["linear_weight"] for row in rows)
    weight = " to ".join(dict.fromkeys(f"{one:.2g}" for one in (weights[0], weights[-1])))
    mixed = statistics.mean(row["dev"][metric] for row in rows)
    alone = statistics.mean(row["details"]["dev_without_linear"] for row in rows)
    return (
        f"On {task}, {system} has a linear part: the scores of {model} are mixed into the "
        f"encoder's, with a weight of {weight} out of 1 that dev chose. Its {metric_name(metric)} "
        f"on dev is {mixed:.2f} with that part and {alone:.2f} without."
    )
