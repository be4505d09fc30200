"""A fine-tuned encoder: predicting with it, and exporting it."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from bert_flax.files import Path
from bert_flax.interop.export import export_model
from bert_flax.model.blocks import Params
from classic_embeddings.words import words
from tasks.inference.decoding import Decoding, Prediction
from tasks.inference.windows import Window
from tasks.kinds.example import Inputs, Labels, without_marks
from tasks.systems.encoder_inputs import Collator
from tasks.systems.encoder_network import EncoderNetwork
from tasks.systems.heads.head import Head
from tasks.systems.objective import HeadObjective
from tasks.systems.system import save_fitted

HEAD = "head"  # the subfolder for the layers that transformers has no place for
HEAD_KEY = "bert_flax_head"  # the key in config.json that names the head in that subfolder


@dataclasses.dataclass(frozen=True)
class FittedBert:
    network: EncoderNetwork
    head: Head
    collator: Collator
    params: Params
    chosen: dict[str, float] = dataclasses.field(default_factory=dict)
    # The settings that it was trained with, for the report; `save` leaves them out.
    training: dict[str, Any] = dataclasses.field(default_factory=dict)

    def predict(self, inputs: Sequence[Inputs], batch_size: int = 32) -> list[Labels]:
        return [one.labels for one in self.decode(inputs, batch_size, probabilities=False)]

    def decode(
        self, inputs: Sequence[Inputs], batch_size: int = 32, probabilities: bool = True
    ) -> list[Prediction]:
        run = functools.partial(self._run, batch_size)
        return self.collator.reading.predictions(self.decoder, run, inputs, probabilities)

    @property
    def decoder(self) -> Decoding:
        return self.head.decoder(self.params)

    def logits(self, inputs: Sequence[Inputs], batch_size: int = 32) -> list[np.ndarray]:
        return self.collator.reading.logits(functools.partial(self._run, batch_size), inputs)

    def _run(self, batch_size: int, windows: list[Window]) -> list[np.ndarray]:
        items = self.collator.items(windows, batch_size)
        return HeadObjective(self.network, self.head).logits(self.params, items)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        tokenizer = self.collator.reading.tokenizer
        texts = (text for item in inputs for text in without_marks(item))
        running = [word for text in texts for word in words(text)] or [""]
        encoded = tokenizer.for_words().encode_words(running)
        known = sum(tokenizer.special.unk not in ids for ids in encoded)
        long = collections.Counter(w for w in running if 11 <= len(w) <= 20 and w.isalpha())
        examples = (encoded[running.index(word)] for word, _ in long.most_common(3))
        return {
            **self.chosen,
            **({"training": self.training} if self.training else {}),
            "coverage": {"pieces": 100 * known / len(running)},
            "pieces_per_word": sum(map(len, encoded)) / len(running),
            "example": " · ".join(" ".join(tokenizer.pieces(ids)) for ids in examples),
        }

    def save(self, folder: Path) -> None:
        head, reading, params = self.head, self.collator.reading, dict(self.params)
        for weight, name in head.export_names.items():  # transformers has no place for these
            save_fitted(folder / weight, {}, {name: params.pop(weight)})
        if head.name:
            fields = {field.name: getattr(head, field.name) for field in dataclasses.fields(head)}
            layers = {layer: params.pop(layer) for layer in head.unexported}
            save_fitted(folder / HEAD, fields, flatten_dict(layers, sep="/"))
        export_model(
            self.network.config,
            params,
            reading.tokenizer,
            folder,
            head.architecture,
            head.labels,
            reading.family,
            reading.length,
            head.problem_type,
            {HEAD_KEY: head.name} if head.name else {},
        )
