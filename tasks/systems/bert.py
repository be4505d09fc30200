"""A fine-tuned BERT: this run's, or anyone's."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence
from typing import Literal

import jax
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from bert_flax import files
from bert_flax.files import Path
from bert_flax.interop.export import export_model
from bert_flax.interop.hub import ModelName, is_folder
from bert_flax.interop.load import load_pretrained
from bert_flax.model.bert import Params, initial
from bert_flax.training.hardware import choose_compute
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.datasets.example import Inputs, Labels
from tasks.datasets.task import Task
from tasks.systems import training
from tasks.systems.heads import BertHead
from tasks.systems.system import System
from tasks.systems.training import Labelled, Recipe
from tasks.systems.windows import Window, padded, text_windows, word_windows

log = logging.getLogger(__name__)

# The paper's for texts, and for words the defaults of the transformers example that it used.
FOR_TEXTS = Recipe(3, 16, learning_rate=2e-5, warmup=0.1, weight_decay=0.01, epsilon=1e-6)
FOR_WORDS = Recipe(3, 8, learning_rate=5e-5, warmup=0.0, weight_decay=0.0, epsilon=1e-8)


class BertSystem(System):
    type: Literal["bert"]
    model: ModelName | None = None
    """A transformers folder or a hub name. The default is the BERT that this run trains."""
    epochs: PositiveInt = 3
    learning_rate: PositiveFloat | None = None
    """The default is 2e-5 for classification and 5e-5 otherwise. A small model needs more."""
    batch_size: PositiveInt | None = None
    """The default is 16 for classification and 8 otherwise."""
    length: int = Field(128, ge=8)
    """In pieces. A longer text is cut; a longer sentence is labelled in several windows."""

    def needs(self) -> tuple[str, ...]:
        return () if self.model else ("export",)

    def outside_files(self) -> list[Path]:
        if not (self.model and is_folder(self.model)):
            return []
        found = files.matching(Path(self.model) / "*")
        return [path for path in found if path.suffix in (".json", ".txt", ".safetensors", ".bin")]

    def check(self) -> None:
        if self.model and (fresh := load_pretrained(self.model).fresh):
            log.warning("%s has no %s: newly initialised.", self.model, " or ".join(fresh))

    def fit(self, task: Task, seed: int, run: Path) -> "FittedBert":
        source = load_pretrained(self.model or str(run / "export"))
        whole_text = task.kind == "classification"
        compute = choose_compute(jax.local_devices()[0])
        head = BertHead(source.config, compute, source.vocab_size, len(task.labels), whole_text)
        params = {part: source.params[part] for part in ("encoder", "pooler")[: 1 + whole_text]}
        params["classifier"] = {
            "kernel": initial(jax.random.key(seed), (source.config.hidden, head.labels)),
            "bias": np.zeros(head.labels, np.float32),
        }
        length = min(self.length, source.config.positions)
        untrained = FittedBert(head, params, source.tokenizer, task.labels, length)

        given = self.model_dump(
            include={"epochs", "learning_rate", "batch_size"}, exclude_none=True
        )
        recipe = dataclasses.replace(FOR_TEXTS if whole_text else FOR_WORDS, **given)
        return untrained.trained(task, recipe, seed)


@dataclasses.dataclass(frozen=True)
class FittedBert:
    head: BertHead
    params: Params
    tokenizer: Tokenizer
    labels: list[str]
    length: int

    def trained(self, task: Task, recipe: Recipe, seed: int) -> "FittedBert":
        windows = self._windows([example.inputs for example in task.train])
        self._describe(task.name, windows)
        index = {label: number for number, label in enumerate(self.labels)}
        stream = (index[label] for example in task.train for label in example.labels)
        targets = [list(itertools.islice(stream, len(window.places))) for window in windows]
        collate = functools.partial(self._labelled, windows, targets, recipe.batch_size)
        lengths = [len(window.ids) for window in windows]
        params = training.train(self.head, self.params, lengths, collate, recipe, seed, task.name)
        return dataclasses.replace(self, params=params)

    def predict(self, inputs: Sequence[Inputs], batch_size: int = 32) -> list[Labels]:
        windows = self._windows(inputs)
        order = sorted(range(len(windows)), key=lambda number: len(windows[number].ids))
        found = {}
        for start in range(0, len(order), batch_size):
            numbers = order[start : start + batch_size]
            batch = self._padded([windows[number] for number in numbers], batch_size)
            rows = training.predict(self.head, self.params, batch)[: len(numbers)]
            for number, row in zip(numbers, rows, strict=True):
                found[number] = row[windows[number].places]
        stream = (self.labels[best] for number in range(len(windows)) for best in found[number])
        return [tuple(itertools.islice(stream, len(item))) for item in inputs]

    def save(self, folder: Path) -> None:
        kind = "Sequence" if self.head.whole_text else "Token"
        architecture = f"BertFor{kind}Classification"
        export_model(
            self.head.config, self.params, self.tokenizer, folder, architecture, self.labels
        )

    def _windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        cut = text_windows if self.head.whole_text else word_windows
        return cut(self.tokenizer, inputs, self.length)

    def _padded(self, windows: list[Window], batch_size: int) -> tuple[np.ndarray, ...]:
        return padded(
            windows, training.rows_for(batch_size), self.length, self.tokenizer.special.pad
        )

    def _labelled(
        self, windows: list[Window], targets: list[list[int]], batch_size: int, numbers: np.ndarray
    ) -> Labelled:
        ids, present = self._padded([windows[number] for number in numbers], batch_size)
        shape = (len(ids), 1) if self.head.whole_text else ids.shape
        labels, scored = np.zeros(shape, np.int32), np.zeros(shape, bool)
        for row, number in enumerate(numbers):
            labels[row, windows[number].places] = targets[number]
            scored[row, windows[number].places] = True
        return Labelled((ids, present), labels, scored)

    def _describe(self, name: str, windows: list[Window]) -> None:
        pieces = sum(len(window.ids) - 2 for window in windows)
        unknown = sum(window.ids.count(self.tokenizer.special.unk) for window in windows)
        message = f"{name}: {unknown / max(pieces, 1):.2%} of the training pieces are unknown"
        if self.head.whole_text and (full := sum(len(w.ids) == self.length for w in windows)):
            message += f"; {full:,} texts reach `length`, {self.length}, and are cut there"
        log.info("%s", message)
