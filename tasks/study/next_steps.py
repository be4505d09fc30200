"""What to do with a run that has ended."""

import shlex
import statistics
from collections.abc import Sequence
from typing import Any

from tasks.datasets.task import Task
from tasks.kinds import kind_named
from tasks.report.outcome import dev_score
from tasks.serving.predictor import example_texts
from tasks.study.bundling import why_no_bundle
from tasks.study.config import Study


def best_to_bundle(study: Study, results: dict[str, Any], task: str) -> str | None:
    """The system with the best mean on dev, of those that can be bundled."""
    metric, scores = kind_named(results["tasks"][task]["kind"]).headlines[0], {}
    for name, system in study.systems.items():
        runs = [run for run in results["runs"] if (run["system"], run["task"]) == (name, task)]
        if runs and not why_no_bundle(name, system):
            scores[name] = statistics.mean(dev_score(run, metric) for run in runs)
    return max(scores, key=scores.__getitem__, default=None)


def next_steps(
    study: Study, results: dict[str, Any] | None, config: str, settings: Sequence[str]
) -> str:
    """The commands are ready to paste. `config` and `settings` are as the user gave them."""

    def command(name: str, *arguments: str) -> str:
        options = ["--set", *settings] if settings else []
        return shlex.join(["bert-flax", name, config, *arguments, *options])

    steps = {}
    if (report := study.folder.report).exists():
        steps["Read the report"] = str(report)
    task = results and next((run["task"] for run in results["runs"]), None)
    if results and task and (system := best_to_bundle(study, results, task)):
        splits = Task.open(study.folder.task(task))
        texts = example_texts(splits.kind, splits.has_pairs)
        steps["Try the best model"] = command("predict", system, task, *texts)
        steps["Hand it on"] = command("bundle", system, task, "--output", f"{task}-bundle")
    elif study.folder.model_card.exists():
        fill_mask = ["bert-flax", "fill-mask", str(study.output), "Your own [MASK]."]
        steps["Try the model"] = shlex.join(fill_mask)
    return "\n".join(f"{title + ':':20}{step}" for title, step in steps.items())
