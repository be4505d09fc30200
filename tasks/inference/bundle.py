"""A bundle: a folder that predicts without its run, JAX or PyTorch.

model.json lists the parts of its `Model`, each of which writes and reads its own files. bundle.json
has the format's version, and the size and checksum of each file that predicts.
"""

import collections
import hashlib
import importlib.util
import os
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError, install_command
from bert_flax.files import Damaged, Path
from tasks.inference.decoding import Decoder
from tasks.inference.linear import read_scorer
from tasks.inference.linear_parser import LinearParser
from tasks.inference.model import Model, Part, Scorer, Store
from tasks.inference.parsing import TreeDecoder
from tasks.inference.predictor import Predictor
from tasks.kinds.example import Example, Inputs

VERSION = 2  # from version 2 on, features are hashed
FILE = "bundle.json"
MODEL_VERSION = 2  # version 1 has places for one encoder and one linear model
MODEL_FILE = "model.json"

_REMEDY = "Copy the whole bundle again."
_INT8_SAMPLE = 64


def _read_encoder(store: Store, settings: dict[str, Any]) -> Scorer:
    require("onnxruntime", "tokenizers")
    from tasks.inference.onnx_session import OnnxEncoder

    return OnnxEncoder.read(store, settings)


# What reads each type of scorer and decoder, by its `name`.
PARTS: dict[str, Callable[[Store, dict[str, Any]], Any]] = {
    "encoder": _read_encoder,
    "linear": read_scorer,
    "labels": Decoder.read,
    "parser": TreeDecoder.read,
    "linear_parser": LinearParser.read,
}


def open_bundle(path: str | os.PathLike[str]) -> Predictor:
    folder = Path(path)
    if files.is_remote(folder):
        raise UserError(f"{folder}: a bundle is read from a local disk. Download it first.")
    _check_manifest(folder)
    return Predictor.load(folder, read_model(pathlib.Path(folder)))


def int8_sample(train: Sequence[Example]) -> list[Inputs]:
    """A few training items, which show how large the activations are."""
    return [example.inputs for example in train[:: -(-len(train) // _INT8_SAMPLE)]]


def write_model(model: Model, folder: pathlib.Path, sample: Sequence[Inputs] | None) -> None:
    """With an `int8_sample`, the weights are quantised."""
    counts = collections.Counter[str]()

    def write(part: Part) -> dict[str, Any]:
        counts[part.name] += 1
        prefix = f"{counts[part.name]}-" if counts[part.name] > 1 else ""
        return {"type": part.name, "prefix": prefix, **part.write(Store(folder, prefix), sample)}

    about = {
        "scorers": [write(scorer) for scorer in model.scorers],
        "weights": list(model.weights),
        "offset": model.offset,
        "decoder": write(model.decoder),
    }
    files.write_json(Path(folder / MODEL_FILE), about, version=MODEL_VERSION)


def read_model(folder: pathlib.Path) -> Model:
    def read(settings: dict[str, Any]) -> Any:
        return PARTS[settings["type"]](Store(folder, settings.get("prefix", "")), settings)

    about = files.read_json(Path(folder / MODEL_FILE), version=MODEL_VERSION)
    if "scorers" not in about:
        about = _from_version_1(about)
    scorers = [read(settings) for settings in about["scorers"]]
    return Model(scorers, read(about["decoder"]), about["weights"], about["offset"])


def _from_version_1(about: dict[str, Any]) -> dict[str, Any]:
    scorers = []
    weights = []
    if about["encoder"]:
        scorers.append({"type": "encoder", **about["encoder"]})
        weights.append(about["weights"][0])
    if about["linear"]:
        scorers.append({"type": "linear"})
        weights.append(about["weights"][1])
    decoder = next(name for name in ("parser", "linear_parser", "labels") if name in about)
    return about | {"scorers": scorers, "weights": weights, "decoder": about | {"type": decoder}}


def write_manifest(folder: Path, about: dict[str, Any]) -> None:
    """List the files that are in the folder now. Write those that users may edit afterwards."""
    listed = {path.name: _summary(path) for path in files.files_under(folder)}
    files.write_json(folder / FILE, about | {"files": listed}, version=VERSION)


def _check_manifest(folder: Path) -> None:
    """Refuse what is not a bundle, a newer format, and a file that is not as it was written."""
    if not (folder / FILE).is_file():
        raise UserError(_not_a_bundle(folder))
    about = files.read_json(folder / FILE, version=VERSION)
    try:
        listed = about["files"].items()
        expected = {name: (int(entry["bytes"]), entry["sha256"]) for name, entry in listed}
    except (AttributeError, KeyError, TypeError, ValueError):
        expected = {}
    if not expected or any(name != Path(name).name for name in expected):
        raise Damaged(f"{folder / FILE} is damaged. {_REMEDY}")
    for name, (size, checksum) in expected.items():
        path = folder / name
        if not path.is_file():
            raise Damaged(f"{path} is missing. {_REMEDY}")
        actual = _summary(path)
        if actual["bytes"] < size:
            raise Damaged(f"{path} is cut short: {actual['bytes']:,} of {size:,} bytes. {_REMEDY}")
        if actual["sha256"] != checksum:
            raise Damaged(f"{path} is damaged, or has been edited. {_REMEDY}")


def _summary(path: Path) -> dict[str, Any]:
    if path.suffix != ".json":
        return {"bytes": files.size(path), "sha256": files.checksum(path)}
    content = path.read_bytes().replace(b"\r\n", b"\n")  # git on Windows changes the line ends
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def _not_a_bundle(folder: Path) -> str:
    if not folder.exists():
        return f"{folder} does not exist."
    if not folder.is_dir():
        return f"{folder} is a file, and a bundle is a folder. If it is an archive, unpack it."
    if (folder / "predictor.json").exists():
        return f"{folder / FILE} is missing. {_REMEDY}"
    inner = sorted(folder.glob(f"*/{FILE}"))
    if inner:
        return f"{folder} is not a bundle, but {inner[0].parent} is."
    return (
        f"{folder} is not a bundle: it has no {FILE}. "
        "`bert-flax bundle CONFIG SYSTEM TASK --output DIR` makes one from a run."
    )


def require(*libraries: str) -> None:
    missing = [name for name in libraries if not importlib.util.find_spec(name)]
    if missing:
        raise UserError(
            f"This needs {' and '.join(missing)}, from the `serve` extra. In the bert-flax "
            f"folder, run: {install_command('serve')}. For a bundle alone, this is enough: "
            "pip install -r BUNDLE/requirements.txt"
        )
