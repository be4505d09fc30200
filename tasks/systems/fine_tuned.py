"""A fine-tuned encoder: predicting with it, saving it, and quantising it for a student's labels."""

import collections
import dataclasses
import importlib.util
import logging
import pathlib
import tempfile
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from bert_flax.files import Path
from bert_flax.interop.export import export_model
from bert_flax.model.blocks import Params
from classic_embeddings.words import words
from tasks.data.task import Task
from tasks.inference import bundle
from tasks.inference.model import Labeller, Model, Store
from tasks.inference.windows import Encoder, Reading, Window
from tasks.kinds.example import Inputs, without_marks
from tasks.systems.encoder_inputs import Collator
from tasks.systems.encoder_network import EncoderNetwork
from tasks.systems.heads.head import Head
from tasks.systems.objective import HeadObjective
from tasks.systems.system import Fitted, save_fitted

log = logging.getLogger(__name__)

HEAD = "head"  # the subfolder for the layers that transformers has no place for
HEAD_KEY = "bert_flax_head"  # the key in config.json that names the head in that subfolder

NARROWEST = 512  # a narrower encoder gains too little to pay for being quantised
_MOST_LOSS = 1.0  # points on dev, where a few items can move the score by half a point


@dataclasses.dataclass(frozen=True)
class FittedBert(Fitted, Encoder):
    network: EncoderNetwork
    head: Head
    collator: Collator
    params: Params
    chosen: dict[str, float] = dataclasses.field(default_factory=dict)
    # The settings that it was trained with, for the report; `save` leaves them out.
    training: dict[str, Any] = dataclasses.field(default_factory=dict)
    batch_size: int = 32  # in prediction

    def export(self) -> Model:
        return Model([self], self.head.decoder(self.params))

    @property
    def reading(self) -> Reading:
        return self.collator.reading

    @property
    def encoder_width(self) -> int:
        return self.network.config.hidden

    def run(self, windows: list[Window]) -> list[np.ndarray]:
        items = self.collator.items(windows, self.batch_size)
        return HeadObjective(self.network, self.head).logits(self.params, items)

    def write(self, store: Store, int8_sample: Sequence[Inputs] | None) -> dict[str, Any]:
        bundle.require("onnx", "onnxruntime")
        from tasks.inference.onnx_writer import write_encoder

        return write_encoder(store, self.network.config, self.params, self.reading, int8_sample)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        tokenizer = self.reading.tokenizer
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
        head = self.head
        params = dict(self.params)
        for weight, name in head.export_names.items():  # transformers has no place for these
            save_fitted(folder / weight, {}, {name: params.pop(weight)})
        if head.name:
            fields = {field.name: getattr(head, field.name) for field in dataclasses.fields(head)}
            layers = {layer: params.pop(layer) for layer in head.unexported}
            save_fitted(folder / HEAD, fields, flatten_dict(layers, sep="/"))
        export_model(
            self.network.config,
            params,
            self.reading.tokenizer,
            folder,
            head.architecture,
            head.labels,
            self.reading.family,
            self.reading.length,
            head.problem_type,
            {HEAD_KEY: head.name} if head.name else {},
        )


def in_int8(teacher: Fitted, task: Task) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        bundle.write_model(teacher.export(), pathlib.Path(folder), bundle.int8_sample(task.train))
        return bundle.read_model(pathlib.Path(folder))


def fastest_form(teacher: Fitted, task: Task) -> Labeller:
    """The teacher in int8, where that is possible and costs next to nothing on dev."""
    is_large = teacher.export().encoder_width >= NARROWEST
    has_onnx = all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))
    if not (is_large and has_onnx and jax.default_backend() == "cpu"):
        return teacher
    quantised = in_int8(teacher, task)
    inputs, gold = zip(*task.dev, strict=True)
    before = task.kind.headline(gold, teacher.predict(inputs))
    after = task.kind.headline(gold, [answer.labels for answer in quantised.decode(inputs)])
    is_good = after >= before - _MOST_LOSS
    message = "%s: the teacher scores %.2f on dev, and %.2f in int8, so it labels %s int8"
    log.info(message, task.name, before, after, "in" if is_good else "without")
    return quantised if is_good else teacher
