"""Opening a bundle: a folder that predicts without its run, JAX or PyTorch."""

import dataclasses
import os
import pathlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.inference import manifest
from tasks.inference.decoding import Decoder, Decoding, Model, Prediction, Scores, weighted_sum
from tasks.inference.manifest import check_manifest
from tasks.inference.predictor import Predictor
from tasks.kinds.example import Inputs

if TYPE_CHECKING:
    from tasks.inference.onnx_session import OnnxEncoder

VERSION = 1
FILE = "model.json"


@dataclasses.dataclass(frozen=True)
class BundledModel:
    """An encoder, a linear model, or their weighted sum."""

    encoder: "OnnxEncoder | None"
    linear: Callable[[Sequence[Inputs]], list[Scores]] | None
    weights: Sequence[float]
    offset: float
    decoder: Decoding

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = files.read_json(folder / FILE, version=VERSION)
        linear = None
        if about["linear"]:
            from tasks.inference.linear import load_scorer

            linear = load_scorer(pathlib.Path(folder))
        encoder = _encoder(folder, about["encoder"]) if about["encoder"] else None
        return cls(encoder, linear, about["weights"], about["offset"], _decoder(folder, about))

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        if self.encoder and not self.linear:
            return self.encoder.decode(self.decoder, inputs)
        scores = self.linear(inputs) if self.linear else []
        if not self.encoder:
            return self.decoder([self.weights[1] * rows for rows in scores])
        return self.decoder(weighted_sum(self.encoder(inputs), scores, self.weights, self.offset))


def load_model(folder: Path) -> Model:
    if files.read_json(folder / FILE, version=VERSION).get("linear_parser"):
        from tasks.inference.linear_parser import LinearParser

        return LinearParser.load(pathlib.Path(folder))
    return BundledModel.load(folder)


def open_bundle(path: str | os.PathLike[str]) -> Predictor:
    if files.is_remote(folder := Path(path)):
        raise UserError(f"{folder}: a bundle is read from a local disk. Download it first.")
    check_manifest(folder)
    return Predictor.load(folder, load_model(folder))


def save_settings(
    folder: Path,
    decoding: dict[str, Any],
    encoder: dict[str, Any] | None,
    has_linear: bool,
    weights: Sequence[float],
    offset: float,
) -> None:
    """What `BundledModel.load` needs beside the weights."""
    about = {"encoder": encoder, "linear": has_linear, "weights": list(weights), "offset": offset}
    files.write_json(folder / FILE, about | decoding, version=VERSION)


def _decoder(folder: Path, about: dict[str, Any]) -> Decoding:
    if about.get("parser"):
        from tasks.inference.parsing import TreeDecoder

        return TreeDecoder.load(folder)
    transitions = np.array(about["transitions"]) if about["transitions"] else None
    return Decoder(about["labels"], about["problem_type"], transitions)


def _encoder(folder: Path, about: dict[str, Any]) -> "OnnxEncoder":
    manifest.require("onnxruntime", "tokenizers")
    from bert_flax.interop.names import FAMILIES
    from bert_flax.vocab.tokenizer import SpecialIds, Tokenizer
    from tasks.inference import onnx_session
    from tasks.inference.windows import READINGS

    definition = (folder / "tokenizer.json").read_bytes().decode()
    tokenizer = Tokenizer(definition, SpecialIds(**about["special_ids"]))
    model = onnx_session.Session(pathlib.Path(folder) / onnx_session.FILE)
    reading = READINGS[about["reading"]]
    family = FAMILIES[about["model_type"]]
    return onnx_session.OnnxEncoder(model, reading(tokenizer, about["length"], family))
