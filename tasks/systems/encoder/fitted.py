"""An encoder with a head: fine-tuning it, and labelling with it."""

import collections
import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_flax.files import Path
from bert_flax.interop.export import export_model
from bert_flax.interop.names import Family
from bert_flax.model.blocks import Params
from bert_flax.vocab.tokenizer import Tokenizer
from classic_embeddings.words import words
from tasks.datasets.example import Inputs, Labels
from tasks.datasets.task import Task
from tasks.scoring.metrics import headline
from tasks.systems.encoder.windows import Window, text_windows, word_windows
from tasks.systems.fitting import training
from tasks.systems.fitting.batching import Batching, Group
from tasks.systems.fitting.recipes import FineTuning
from tasks.systems.fitting.training import Batch, Items
from tasks.systems.recurrent.networks import BertHead
from tasks.systems.saving import save_fitted

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FittedBert:
    head: BertHead
    params: Params
    tokenizer: Tokenizer
    labels: list[str]
    length: int
    family: Family
    chosen: dict[str, float] = dataclasses.field(default_factory=dict)

    def trained(
        self, task: Task, recipe: FineTuning, seed: int, best_epoch: bool = False
    ) -> "FittedBert":
        windows = self._windows([example.inputs for example in task.train])
        self._log_losses(task.name, windows)
        stream = task.numbered_labels()
        targets = [list(itertools.islice(stream, len(window.places))) for window in windows]

        dev_inputs, gold = [one.inputs for one in task.dev], [one.labels for one in task.dev]
        dev = self._windows(dev_inputs) if best_epoch else []

        # Most of a multilingual model is embeddings that the task never reads. They stay behind.
        table = self.params["encoder"]["embeddings"]["pieces"]
        used = np.unique(np.concatenate([window.ids for window in (*windows, *dev)]))
        head, small = self.head.clone(vocab_size=len(used)), _with_pieces(self.params, table[used])

        def renumbered(windows: list[Window]) -> list[Window]:
            return [w._replace(ids=np.searchsorted(used, w.ids).tolist()) for w in windows]

        def judge(params: Params) -> float:
            found = training.predict(head, params, self._items(renumbered(dev), 32))
            score = headline(task.kind, gold, self._named(found, dev_inputs))
            log.info("%s: this epoch scores %.2f on dev", task.name, score)
            return score

        items = self._items(renumbered(windows), recipe.batch_size, 3 * recipe.epochs, targets)
        small, epoch = training.train(
            head, small, items, recipe, seed, task.name, judge if best_epoch else None
        )

        # All that AdamW does to a row without a gradient.
        rates = recipe.schedule(len(items.batching)).rates[: epoch * len(items.batching)]
        rates = rates * recipe.layer_decay ** (head.config.layers + 1)
        table = table * np.float32(np.prod(1 - recipe.weight_decay * rates))
        table[used] = small["encoder"]["embeddings"]["pieces"]
        chosen = {"learning_rate": recipe.learning_rate} | ({"epoch": epoch} if best_epoch else {})
        return dataclasses.replace(self, params=_with_pieces(small, table), chosen=chosen)

    def predict(self, inputs: Sequence[Inputs], batch_size: int = 32) -> list[Labels]:
        items = self._items(self._windows(inputs), batch_size)
        return self._named(training.predict(self.head, self.params, items), inputs)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        running = [word for item in inputs for part in item for word in words(part)] or [""]
        encoded = self.tokenizer.for_words().encode_words(running)
        known = sum(self.tokenizer.special.unk not in ids for ids in encoded)
        long = collections.Counter(w for w in running if 11 <= len(w) <= 20 and w.isalpha())
        examples = (encoded[running.index(word)] for word, _ in long.most_common(3))
        return {
            **self.chosen,
            "coverage": {"pieces": 100 * known / len(running)},
            "pieces_per_word": sum(map(len, encoded)) / len(running),
            "example": " · ".join(" ".join(self.tokenizer.pieces(ids)) for ids in examples),
        }

    def save(self, folder: Path) -> None:
        head = "SequenceClassification" if self.head.whole_text else "TokenClassification"
        config = self.head.config
        export_model(
            config, self.params, self.tokenizer, folder, head, self.labels, self.family, self.length
        )
        if "crf" in self.params:  # transformers has no place for it
            save_fitted(folder / "crf", {}, {"transitions": self.params["crf"]})

    def _named(self, found: list[np.ndarray], inputs: Sequence[Inputs]) -> list[Labels]:
        stream = (self.labels[number] for numbers in found for number in numbers)
        counts = (1 if self.head.whole_text else len(item) for item in inputs)
        return [tuple(itertools.islice(stream, count)) for count in counts]

    def _windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        if self.head.whole_text:
            return text_windows(self.tokenizer, inputs, self.length, self.family)
        return word_windows(self.tokenizer, inputs, self.length)

    def _items(
        self,
        windows: list[Window],
        batch_size: int,
        passes: int = 1,
        targets: list[list[int]] | None = None,
    ) -> Items:
        config, lengths = self.head.config, [len(window.ids) for window in windows]
        weights = config.layers * sum(rows * columns for rows, columns in config.kernels)
        batching = Batching(lengths, batch_size, limit=self.length, weights=weights, passes=passes)
        return Items(batching, functools.partial(map, lambda g: self._batch(windows, targets, g)))

    def _batch(self, windows: list[Window], targets: list[list[int]] | None, group: Group) -> Batch:
        ids, segments = np.zeros((2, group.rows, group.length), np.int32)
        present = np.zeros(ids.shape, bool)
        labels = np.zeros((group.rows, 1 if self.head.whole_text else group.length), np.int32)
        scored = np.zeros(labels.shape, bool)
        for row, item in enumerate(group.items):
            own, places, second = windows[item]
            ids[row, : len(own)], present[row, : len(own)] = own, True
            segments[row, second : len(own)] = 1
            scored[row, places], labels[row, places] = True, targets[item] if targets else 0
        return Batch((ids, segments, present), scored, labels)

    def _log_losses(self, name: str, windows: list[Window]) -> None:
        pieces = sum(len(window.ids) - 2 for window in windows)
        unknown = sum(window.ids.count(self.tokenizer.special.unk) for window in windows)
        message = f"{name}: {unknown / max(pieces, 1):.2%} of the training pieces are unknown"
        if self.head.whole_text and (full := sum(len(w.ids) == self.length for w in windows)):
            message += f"; {full:,} texts reach `length`, {self.length}, and are cut there"
        log.info("%s", message)


def _with_pieces(params: Params, table: np.ndarray) -> Params:
    embeddings = params["encoder"]["embeddings"] | {"pieces": table}
    return params | {"encoder": params["encoder"] | {"embeddings": embeddings}}
