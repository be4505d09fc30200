"""What a student parser learns from: its teacher's trees, weighted by their probabilities."""

import dataclasses
from typing import Self

from bert_flax.files import Path
from tasks.datasets.task import Task
from tasks.heads.parser import Parser
from tasks.heads.parser_targets import AnnotatedWords
from tasks.labels.example import Inputs
from tasks.systems.distillation.objective import gold_repeats
from tasks.systems.distillation.soft_labels import read_shards


@dataclasses.dataclass(frozen=True)
class TreeMixture:
    """A student parser's data for one epoch, as `Mixture` is for the other kinds of task."""

    inputs: list[Inputs]
    targets: AnnotatedWords

    @classmethod
    def open(cls, folder: Path, task: Task) -> Self:
        head, inputs, taught = Parser.for_task(task), list[Inputs](), []
        for examples, shares in read_shards(folder, task):
            inputs += (example.inputs for example in examples)
            taught.append(head.annotated(examples, shares.toarray()))
        repeats = gold_repeats(len(task.train), len(inputs))
        return cls(
            [example.inputs for example in task.train] * repeats + inputs,
            AnnotatedWords.joined([head.gold(task.train)] * repeats + taught),
        )
