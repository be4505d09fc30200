"""The base class of the kinds of task, and the arithmetic that their scores share."""

import abc
import collections
import enum
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tasks.kinds.example import Example, Inputs, Labels, Record, WarningCounts
from tasks.kinds.naming import is_placeholder
from tasks.kinds.spans import without_offsets

Scores = dict[str, float]  # in percent
Statistics = np.ndarray  # [*seeds, items, columns]
Weights = np.ndarray  # [*samples, items]: how often each item counts
Span = tuple[int, int, str]  # a label, with the start and end of the words that have it


class Quote(NamedTuple):
    """A span of words as it was written, and where it lies in the text that was given."""

    text: str
    char_start: int
    char_end: int


Quoter = Callable[[int, int], Quote]
Disagreement = tuple[Example, Labels, Labels]  # an item, with the answers of two systems
T = TypeVar("T")

TINY = 1e-7  # float32 cannot tell a probability that is nearer to 1 from 1 itself


class Answer(Protocol):
    """A model's prediction for one item. Its arrays have a row for each text or word."""

    @property
    def labels(self) -> Labels: ...
    @property
    def probabilities(self) -> np.ndarray: ...
    @property
    def conditionals(self) -> Any: ...  # given the tag before, if the model has transitions


class Problem(enum.Enum):
    """What a model learns for a kind. Systems choose their heads and learners by it.

    Kinds that differ only in their files and scores, as tags and entities do, share one.
    """

    CLASS = enum.auto()  # one class for a text or a pair
    SPAN_PAIR = enum.auto()  # one class for two `Mention`s that are marked in the inputs
    CLASSES = enum.auto()  # any number of classes, or none
    NUMBER = enum.auto()  # the `repr` of a float
    TAGS = enum.auto()  # a class for each word
    TREE = enum.auto()  # a packed `Annotation` for each word


class RecordSchema(BaseModel):
    model_config = ConfigDict(defer_build=True)  # only the server's documentation needs it

    index: int = Field(description="The item that it is from, counted from 0 in `texts`.")
    task: str | None = Field(None, description="Its task, if the model has several.")
    score: float = Field(ge=0, le=1, description="The probability that the answer is right.")


class Kind(abc.ABC):
    """How labels are read, stored, scored, voted on and shown.

    A new kind subclasses `TextKind` or `WordKind`, and is listed in `KINDS`. Its `problem`
    says which heads and learners fit it.
    """

    name: ClassVar[str]
    problem: ClassVar[Problem]

    # Its items and labels
    labels_words: ClassVar[bool]  # a label for each word, not for a whole text
    has_classes: ClassVar[bool] = True  # if not, a label is the `repr` of a float
    fewest_labels: ClassVar[int] = 1  # of an item
    most_labels: ClassVar[float] = 1
    is_case_sensitive: ClassVar[bool] = False  # whether `A` beside `a` is more than a misspelling
    may_be_partial: ClassVar[bool] = False  # whether a file can leave some types unmarked
    takes_raw_text: ClassVar[bool] = True  # whether a corpus can be labelled as it stands

    # Its files
    label_headers: ClassVar[tuple[str, ...]]  # the usual names of its column, the likeliest first
    label_studio_types: ClassVar[tuple[str, ...]]  # the results that hold its labels
    offset_field: ClassVar[str] = ""  # if a file has this field, it counts its texts' characters
    record_schema: ClassVar[type[RecordSchema]]  # of `encode`, with the `extra_fields`
    word_fields: ClassVar[tuple[str, ...]] = ()  # a record's lists with a label for each word
    scores_field: ClassVar[str] = ""  # of a record: the probability of each of its `spans`
    fits_conllu: ClassVar[bool] = False  # whether CoNLL-U has columns for those

    # Its scores, report and cards
    headlines: ClassVar[tuple[str, ...]]  # the summary's metrics; choices are made by the first
    lowest_score: ClassVar[float] = 0
    disagreement_headers: ClassVar[tuple[str, ...]] = ("Text", "Gold")  # before the two systems'
    # How transformers runs a fine-tuned encoder, and in prose what it cannot give.
    in_transformers: ClassVar[Literal["softmax", "sigmoid", "none", "words", "encoder"]] = "softmax"
    lost_in_transformers: ClassVar[str] = ""
    class_noun: ClassVar[str] = "labels"  # what prose calls its `classes`
    words_in_labels: ClassVar[str] = ""  # in prose, what its labels give away of the training text

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    # Users' files

    @abc.abstractmethod
    def inputs(self, record: Record) -> Inputs:
        """The texts or words of a record, or an empty tuple if it holds only labels."""

    @abc.abstractmethod
    def examples(
        self, records: list[Record], names: Sequence[str], tally: WarningCounts
    ) -> Iterable[Example]:
        """The examples in all the records of one file. `names` is the task's `labels`.

        If `fewest_labels` is 0, the labels may be among `all` a record's fields, with no `label`.
        """

    def further_inputs(
        self, fields: dict[str, Any], texts: list[Any], where: str
    ) -> dict[str, Any]:
        """What `inputs` needs besides the `texts`, from a file's fields, named in lower case."""
        return {}

    def canonical(self, labels: Iterable[str]) -> Labels:
        """An item's labels as they are stored and compared."""
        return tuple(labels)

    def respelt(self, labels: Labels, spelling: Callable[[str], str]) -> Labels:
        """The labels of an item whose words are spelt in this way."""
        return labels

    def with_spans(self, labels: Labels, spans: Iterable[Span]) -> Labels:
        """The labels with those of the spans that they leave room for, if `may_be_partial`."""
        raise NotImplementedError

    def on_words(self, example: Example, words: Inputs) -> Example:
        """The example on other words of its text, if its labels are spans of characters."""
        return example

    def from_texts(self, texts: Inputs, where: str) -> Inputs:
        """The inputs of an item that has no fields but its texts."""
        return texts

    def texts(self, inputs: Inputs) -> Inputs:
        """The inputs as plain text, without anything that the kind has marked in them."""
        return inputs

    def example_texts(self, takes_pairs: bool) -> list[str]:
        """The text or texts of an item, as a user would type them."""
        return ["A text.", "Its pair."] if takes_pairs else ["A text."]

    def check_item(self, inputs: Inputs, where: str) -> None:
        """Refuse an item that no system could label."""
        return

    def check(self, where: str, examples: Sequence[Example]) -> None:
        """Refuse a split that was probably misread."""
        return

    def findings(self, split: str, examples: Sequence[Example]) -> Iterable[str]:
        """Warnings about a split that may have been misread."""
        return ()

    def recognises(self, label: str) -> bool:
        """Whether a cell is clearly a label by its form alone, as `B-PER` is."""
        return False

    def may_be_header(self, label: str, counts: collections.Counter[str]) -> bool:
        """Whether a first row's label, which no other row has, may be the name of the column."""
        return counts.total() > 10 * len(counts)

    def is_placeholder(self, label: str, known: Collection[str]) -> bool:
        """Whether a test item's label is hidden. `known` are the labels of the training set."""
        return is_placeholder(label) and label not in known

    def is_filler(self, label: str) -> bool:
        """Whether a test set with only this label counts as hidden, even if train has the label."""
        return False

    # Stored splits and predictions

    @abc.abstractmethod
    def encode(self, example: Example) -> dict[str, Any]:
        """The example as a JSON record."""

    @abc.abstractmethod
    def decode(self, record: Any) -> Example:
        """The inverse of `encode`. Any other record raises KeyError, TypeError or ValueError."""

    def extra_fields(self, example: Example, quote: Quoter, scores: list[float]) -> dict[str, Any]:
        """What `predict` adds to the stored record. `scores` are those of the `spans`."""
        return {self.scores_field: scores} if self.scores_field else {}

    def table_rows(self, record: dict[str, Any], sentence: int) -> Iterable[dict[str, Any]]:
        """A record of `predict` as rows of a table. `sentence` is its number in the output."""
        return [record]

    def probability_columns(self, labels: Sequence[str]) -> int:
        """The width of a prediction's probabilities, in a task with these labels."""
        return len(labels) or 1

    def log_confidences(
        self, classes: Sequence[str], predictions: Sequence[Answer]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model's log probability of each whole answer, and of all their `spans` in order."""
        chosen, owners = class_indices(classes, predictions)
        marginals = np.concatenate([answer.probabilities for answer in predictions])
        conditionals = marginals
        if predictions[0].conditionals is not None:
            conditionals = np.concatenate([answer.conditionals for answer in predictions])
        steps = safe_log(conditionals[np.arange(len(chosen)), chosen])
        so_far = np.cumsum(steps)
        # Each span's first word, the word after it, and the tag with which that would have gone on.
        column = {label: number for number, label in enumerate(classes)}
        rows = []
        first = 0
        for answer in predictions:
            size = len(answer.labels)
            for start, end, label in self.spans(answer.labels):
                inner = column.get(self.inner_tag(label), -1) if end < size else -1
                rows.append((first + start, first + end, inner))
            first += size
        starts, ends, inners = np.array(rows, int).reshape(-1, 3).T
        of_spans = safe_log(marginals[starts, chosen[starts]]) + so_far[ends - 1] - so_far[starts]
        may_go_on = inners >= 0
        of_spans[may_go_on] += safe_log(1 - conditionals[ends[may_go_on], inners[may_go_on]])
        return np.bincount(owners, steps, len(predictions)), of_spans

    # Scores

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        """A row of numbers for each item, from which `score` works: its right labels, and all."""
        pairs = zip(gold, predicted, strict=True)
        rows = [(sum(a == b for a, b in zip(*pair, strict=True)), len(pair[0])) for pair in pairs]
        return np.array(rows, float).reshape(-1, 2)

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        """The first headline, and any other metric in the statistics, as [*samples, *seeds]."""
        return {self.headlines[0]: percent(*totals(statistics, weights))}

    def evaluate(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
        """Every metric, and the `count` of texts or words."""
        scores = self.score(self.statistics(gold, predicted), np.ones(len(gold)))
        count = sum(map(len, gold)) if self.labels_words else len(gold)
        others = self.other_scores(gold, predicted)
        unannotated = self.unannotated(gold)
        scored = {metric: float(x) for metric, x in scores.items() if metric not in unannotated}
        return {**scored, **others, "count": count}

    def evaluate_export(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
        """The scores of what the model's export to transformers predicts, which may be less."""
        return self.evaluate(gold, predicted)

    def unannotated(self, gold: Sequence[Labels]) -> Collection[str]:
        """The metrics that have no score, because the gold lacks what they compare."""
        return ()

    def other_scores(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
        """The metrics that `score` leaves out."""
        return {}

    def headline(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> float:
        return self.evaluate(gold, predicted)[self.headlines[0]]

    def spans(self, labels: Labels) -> Iterable[Span]:
        """The answers in an item's labels. Each is right or wrong as a whole, as an entity is."""
        return ((place, place + 1, label) for place, label in enumerate(labels))

    def inner_tag(self, label: str) -> str:
        """The tag that continues a span with this label, as `I-PER` does, or an empty string."""
        return ""

    def count_spans(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        """For each item, how many spans are right, are in the gold, and are predicted."""
        rows = []
        for truth, guess in zip(gold, predicted, strict=True):
            true = set(self.spans(truth))
            guessed = set(self.spans(guess))
            rows.append((len(true & guessed), len(true), len(guessed)))
        return np.array(rows, float).reshape(-1, 3)

    def classes(self, examples: Iterable[Example]) -> set[str]:
        """The classes that occur in the examples. A regression has none."""
        return {label for _, labels in examples for label in labels} if self.has_classes else set()

    def f1_by_class(
        self, gold: Sequence[Labels], predicted: Sequence[Labels]
    ) -> dict[str, tuple[int, float]]:
        """For each class on either side, commonest first: its count in the gold, and its F1."""
        true, guessed = (
            {(item, *span) for item, labels in enumerate(side) for span in self.spans(labels)}
            for side in (gold, predicted)
        )
        support, guesses, correct = (
            collections.Counter(without_offsets(span[-1]) for span in spans)
            for spans in (true, guessed, true & guessed)
        )
        return {
            label: (support[label], 200 * correct[label] / (support[label] + guesses[label]))
            for label in sorted(support | guesses, key=lambda label: (-support[label], label))
        }

    def has_collapsed(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> bool:
        """Whether every text or word is given the same answer, though the gold labels differ."""
        return len(self.distinct_answers(predicted)) == 1 < len(self.distinct_answers(gold))

    def distinct_answers(self, items: Sequence[Labels]) -> set[Any]:
        return set().union(*items) if self.labels_words else set(items)

    # Ensembles and the report

    def vote(self, answers: Sequence[Labels]) -> Labels:
        """One item's labels, by a vote of several systems. A tie goes to the earlier system."""
        places = zip(*answers, strict=True)
        return tuple(collections.Counter(labels).most_common(1)[0][0] for labels in places)

    def majority_spans(self, answers: Sequence[Labels]) -> list[Span]:
        """The spans that most answers have. If exactly half do, the first answer decides."""
        votes = collections.Counter(span for labels in answers for span in self.spans(labels))
        first = set(self.spans(answers[0]))
        return [span for span, count in votes.items() if 2 * count + (span in first) > len(answers)]

    @property
    def metrics(self) -> tuple[str, ...]:
        """The columns of the task's own table in the report."""
        return self.headlines

    def disagreements(self, differing: Sequence[Disagreement], count: int) -> Iterator[list[str]]:
        """The report's rows for up to `count` of the items on which two systems differ."""
        return (self.show(*item) for item in evenly(differing, count))

    @abc.abstractmethod
    def show(self, example: Example, first: Labels, second: Labels) -> list[str]:
        """The report's row for an item on which two systems differ: text, gold and both answers."""


def class_indices(
    classes: Sequence[str], predictions: Sequence[Answer]
) -> tuple[np.ndarray, np.ndarray]:
    """For each predicted label, in order: its index in `classes`, and that of its prediction."""
    column = {label: number for number, label in enumerate(classes)}
    chosen = np.array([column[label] for answer in predictions for label in answer.labels], int)
    sizes = [len(answer.labels) for answer in predictions]
    return chosen, np.repeat(np.arange(len(sizes)), sizes)


def safe_log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(float).clip(TINY, 1))


def evenly(items: Sequence[T], count: int) -> Sequence[T]:
    """Up to `count` items, evenly spaced so that the sample favours neither system."""
    return items[:: max(1, len(items) // count)][:count]


def totals(statistics: Statistics, weights: Weights) -> np.ndarray:
    """The weighted sum of each column over the items, with the columns as the first axis."""
    return np.moveaxis(np.tensordot(weights, statistics, (-1, -2)), -1, 0)


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return 100 * part / np.maximum(whole, 1)


def strings(values: Any) -> tuple[str, ...]:
    """A stored list of strings as a tuple. Any other value raises TypeError."""
    if not (isinstance(values, list) and all(isinstance(value, str) for value in values)):
        raise TypeError
    return tuple(values)
