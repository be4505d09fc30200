"""A system's answers on items that it has not trained on, as they are written and as typed.

Those items are dev. Where dev is small they are also the training items, each answered by a further
fit that left it out.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from tasks.data.splitting import folds_of
from tasks.data.task import Task
from tasks.inference.model import Prediction, Scores
from tasks.kinds.example import Example, Inputs, Labels
from tasks.kinds.styles import STYLES
from tasks.systems.system import Fitted

FOLDS = 3
TYPED_WORDS = 3000  # about so many are answered in each style
AS_WRITTEN = "as written"
_STRETCH = 8  # neighbouring sentences share a row, so they are sampled together

Logits = Callable[[Fitted, Sequence[Inputs]], list[Scores]]


class Answers(NamedTuple):
    places: Sequence[int]  # among the held-out items
    inputs: list[Inputs]
    gold: list[Labels]
    predictions: list[Prediction]
    logits: list[Scores]  # if they were asked for

    @property
    def predicted(self) -> list[Labels]:
        return [prediction.labels for prediction in self.predictions]


@dataclasses.dataclass(frozen=True)
class HeldOut:
    task: Task
    folds: dict[int, int]  # of the training items that are held out, from 1, by their index

    @classmethod
    def of(cls, task: Task) -> Self:
        """The first item with each label is never held out, so that every fit has them all."""
        own = task.train[: len(task.train) - task.borrowed] if task.cross_fits else []
        firsts: dict[str, int] = {}
        for index, example in enumerate(own):
            for label in task.kind.classes([example]):
                firsts.setdefault(label, index)
        folds = dict(enumerate(folds_of(task.kind, own, [None] * len(own), FOLDS) if own else ()))
        return cls(task, {index: folds[index] for index in sorted(folds.keys() - firsts.values())})

    @property
    def examples(self) -> list[Example]:
        return [*self.task.dev, *(self.task.train[index] for index in self.folds)]

    def fold_tasks(self) -> Iterator[Task]:
        for fold in range(1, max(self.folds.values(), default=0) + 1):
            train = [item for n, item in enumerate(self.task.train) if self.folds.get(n) != fold]
            yield dataclasses.replace(self.task, train=train)

    def answers(self, fits: Iterable[Fitted], logits: Logits | None) -> dict[str, Answers]:
        """By style. `fits` are that of the task, and then those of any `fold_tasks`."""
        examples = self.examples
        owners = [0] * len(self.task.dev) + list(self.folds.values())
        written = [example.inputs for example in examples]
        sample = _sample(written)
        forms = {AS_WRITTEN: dict(enumerate(written))}
        for name in self.task.styles:
            typed = STYLES[name].of_all([written[place] for place in sample])
            forms[name] = dict(zip(sample, typed, strict=True))

        predictions: dict[tuple[str, int], Prediction] = {}
        rows: dict[tuple[str, int], Scores] = {}
        for owner, fitted in enumerate(fits):  # one at a time, since each may take gigabytes
            for name, form in forms.items():
                keys = [(name, place) for place in form if owners[place] == owner]
                inputs = [form[place] for _, place in keys]
                predictions.update(zip(keys, fitted.decode(inputs) if keys else (), strict=True))
                rows.update(
                    zip(keys, logits(fitted, inputs), strict=True) if logits and keys else ()
                )
        return {
            name: Answers(
                list(form),
                list(form.values()),
                [examples[place].labels for place in form],
                [predictions[name, place] for place in form],
                [rows[name, place] for place in form if logits],
            )
            for name, form in forms.items()
        }


def scores_by_style(task: Task, answers: dict[str, Answers]) -> dict[str, float]:
    """The headline scores, all on the same items."""
    sample = answers[task.styles[0]]
    predicted = {name: answer.predicted for name, answer in answers.items()}
    predicted[AS_WRITTEN] = [predicted[AS_WRITTEN][place] for place in sample.places]
    return {name: task.kind.headline(sample.gold, labels) for name, labels in predicted.items()}


def _sample(inputs: Sequence[Inputs]) -> list[int]:
    words = sum(text.count(" ") + 1 for text in itertools.chain(*inputs))
    stretch = min(_STRETCH, max(1, TYPED_WORDS * len(inputs) // (20 * words)))
    step = max(1, round(words / TYPED_WORDS))
    return [place for place in range(len(inputs)) if place // stretch % step == 0]
