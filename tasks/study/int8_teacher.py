"""Quantising a large teacher to int8, which labels the corpus faster on a CPU."""

import importlib.util
import logging
import pathlib
import tempfile

import jax

from bert_flax.files import Path
from tasks.datasets.task import Task
from tasks.serving import extra
from tasks.serving.bundle import BundledModel
from tasks.study.onnx_export import int8_sample, save_model
from tasks.systems.encoder.fitted import FittedBert
from tasks.systems.encoder.with_linear import WithLinear
from tasks.systems.system import Fitted

log = logging.getLogger(__name__)

NARROWEST = 512  # a narrower encoder gains too little to pay for being quantised
_MOST_LOSS = 1.0  # points on dev, where a few items can move the score by half a point


def in_int8(teacher: Fitted, task: Task) -> BundledModel:
    extra.require("onnx", "onnxruntime")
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
