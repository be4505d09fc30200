"""What every system is fitted on: the training set with its gaps filled, and copies as typed."""

import dataclasses
import functools

from tasks.data.task import Task
from tasks.kinds.example import Example, PartialLabels
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import System, Workspace


def prepared(system: System, task: Task, run: Workspace) -> Task:
    """The task as the system learns from it. Its test set is left out."""
    task = dataclasses.replace(task, test=[])
    if system.voters(task.name):  # it trains nothing
        return task
    if any(map(_is_partial, task.train)):
        task = run.once("completed", (system, task), lambda: _completed(system, task, run))
    return task.augmented()


def _is_partial(example: Example) -> bool:
    return isinstance(example.labels, PartialLabels)


def _completed(system: System, task: Task, run: Workspace) -> Task:
    """Where a file never marked a type, a first fit on the files that did marks it there.

    So the file teaches nothing about that type, whatever the system's loss.
    """
    kind = task.kind
    types = {label for example in task.train for *_, label in kind.spans(example.labels)}
    train = [Example(inputs, tuple(labels)) for inputs, labels in task.train]
    if system.made_from():  # a student's fit is long, and its teacher has read those files
        whole = [example for example in task.train if not _is_partial(example)]
        if kind.classes(whole) == set(task.labels):  # else its columns would not be its teacher's
            return dataclasses.replace(task, train=whole)
        system = PerceptronSystem(type="perceptron")

    @functools.cache
    def guesses(unmarked: tuple[int, ...]) -> list[tuple[str, ...]]:
        others = [train[index] for index in sorted(set(range(len(train))).difference(unmarked))]
        fitted = system.fit(dataclasses.replace(task, train=others).augmented(), 0, run)
        return fitted.predict([train[index].inputs for index in unmarked])

    for name in sorted(types):
        marked = (getattr(example.labels, "annotated", types) for example in task.train)
        unmarked = tuple(index for index, own in enumerate(marked) if name not in own)
        for index, guess in zip(unmarked, guesses(unmarked) if unmarked else (), strict=True):
            inputs, labels = train[index]
            spans = [span for span in kind.spans(guess) if span[2] == name]
            train[index] = Example(inputs, kind.with_spans(labels, spans))
    return dataclasses.replace(task, train=train)
