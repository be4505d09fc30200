"""Writing a fitted model's weights in the form that a bundle holds."""

import json
import pathlib
from collections.abc import Sequence
from typing import Any

from bert_flax import files
from bert_flax.files import Path
from tasks.datasets.task import Task
from tasks.labels.example import Inputs
from tasks.serving.bundle import save_settings
from tasks.systems.baselines import perceptron
from tasks.systems.baselines.parser import FittedParser
from tasks.systems.baselines.perceptron import FittedPerceptron
from tasks.systems.encoder.fitted import FittedBert
from tasks.systems.encoder.with_linear import WithLinear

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
    from tasks.serving.onnx import session
    from tasks.serving.onnx.encoder import EncoderWriter
    from tasks.serving.onnx.graph import Graph
    from tasks.serving.onnx.int8 import Int8Graph, measure_ranges

    network, reading = model.network, model.collator.reading

    def write(graph: Graph) -> None:
        EncoderWriter(graph, network.config, network.pooler_activation).write(model.params, reading)

    graph = Int8Graph(measure_ranges(write, reading.windows(sample), folder)) if sample else Graph()
    write(graph)
    graph.save(folder / session.FILE)
    definition = json.loads(reading.tokenizer.definition)
    compact = json.dumps(definition, ensure_ascii=False, separators=(",", ":"))
    files.write(Path(folder / "tokenizer.json"), compact)
    return {
        "model_type": reading.family.model_type,
        "reading": reading.name,
        "length": reading.length,
        "special_ids": vars(reading.tokenizer.special),
    }
