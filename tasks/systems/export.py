"""Writing a fitted model's weights in the form that a bundle holds."""

import importlib.util
import json
import logging
import pathlib
import tempfile
from collections.abc import Sequence
from typing import Any

import jax

from bert_flax import files
from bert_flax.files import Path
from tasks.data.task import Task
from tasks.inference import manifest
from tasks.inference.bundle import BundledModel, save_settings
from tasks.kinds.example import Inputs
from tasks.systems import perceptron
from tasks.systems.blend import WithLinear
from tasks.systems.fine_tuned import FittedBert
from tasks.systems.perceptron import FittedParser, FittedPerceptron
from tasks.systems.system import Fitted

log = logging.getLogger(__name__)

_SAMPLE = 64


def int8_sample(task: Task) -> list[Inputs]:
    """A few training items, which show how large the activations are."""
    return [one.inputs for one in task.train[:: -(-len(task.train) // _SAMPLE)]]


def save_model(model: Any, folder: pathlib.Path, sample: Sequence[Inputs] | None) -> None:
    """Write the model's weights. With a `sample` of inputs, they are quantised to int8."""
    if isinstance(model, FittedParser):  # it scores and decodes in one
        model.save_for_bundle(folder, small=bool(sample))
        save_settings(Path(folder), {"linear_parser": True}, None, False, (0, 1), 0)
        return
    if isinstance(model, WithLinear):
        encoder, linear, weights, offset = model.encoder, model.linear, model.weights, model.offset
    elif isinstance(model, FittedBert):
        encoder, linear, weights, offset = model, None, (1, 0), 0
    else:
        scale = perceptron.SCALE if isinstance(model, FittedPerceptron) else 1
        encoder, linear, weights, offset = None, model, (0, scale), 0
    if linear:
        linear.save_for_bundle(folder, small=bool(sample))
    reading = _save_encoder(encoder, folder, sample) if encoder else None
    decoding = model.decoder.save_for_bundle(Path(folder), small=bool(sample))
    save_settings(Path(folder), decoding, reading, bool(linear), weights, offset)


def _save_encoder(
    model: FittedBert, folder: pathlib.Path, sample: Sequence[Inputs] | None
) -> dict[str, Any]:
    """Write the ONNX graph and the tokenizer, and return the settings for encoding inputs."""
    from tasks.inference import onnx_session
    from tasks.inference.onnx_writer import EncoderWriter, Graph, Int8Graph, measure_ranges

    network, reading = model.network, model.collator.reading

    def write(graph: Graph) -> None:
        EncoderWriter(graph, network.config, network.pooler_activation).write(model.params, reading)

    graph = Int8Graph(measure_ranges(write, reading.windows(sample), folder)) if sample else Graph()
    write(graph)
    graph.save(folder / onnx_session.FILE)
    definition = json.loads(reading.tokenizer.definition)
    compact = json.dumps(definition, ensure_ascii=False, separators=(",", ":"))
    files.write(Path(folder / "tokenizer.json"), compact)
    return {
        "model_type": reading.family.model_type,
        "reading": reading.name,
        "length": reading.length,
        "special_ids": vars(reading.tokenizer.special),
    }


NARROWEST = 512  # a narrower encoder gains too little to pay for being quantised
_MOST_LOSS = 1.0  # points on dev, where a few items can move the score by half a point


def in_int8(teacher: Fitted, task: Task) -> BundledModel:
    manifest.require("onnx", "onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        save_model(teacher, pathlib.Path(folder), int8_sample(task))
        return BundledModel.load(Path(folder))


def fastest_form(teacher: Fitted, task: Task) -> Fitted | BundledModel:
    """The teacher in int8, where that is possible and costs next to nothing on dev."""
    encoder = teacher.encoder if isinstance(teacher, WithLinear) else teacher
    is_large = isinstance(encoder, FittedBert) and encoder.network.config.hidden >= NARROWEST
    has_onnx = all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))
    if not (is_large and has_onnx and jax.default_backend() == "cpu"):
        return teacher
    quantised = in_int8(teacher, task)
    inputs, gold = zip(*task.dev, strict=True)
    before = task.kind.headline(gold, teacher.predict(inputs))
    after = task.kind.headline(gold, [one.labels for one in quantised.decode(inputs)])
    is_good = after >= before - _MOST_LOSS
    message = "%s: the teacher scores %.2f on dev, and %.2f in int8, so it labels %s int8"
    log.info(message, task.name, before, after, "in" if is_good else "without")
    return quantised if is_good else teacher
