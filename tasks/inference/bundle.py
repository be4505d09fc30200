"""A bundle: a folder that predicts without its run, JAX or PyTorch.

model.json lists the parts of its `Model`, each of which writes and reads its own files. bundle.json
has the format's version, and the size and checksum of each file that predicts.
"""

import collections
import hashlib
import importlib.util
import os
import pathlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError, install_command, suggestion
from bert_flax.files import Damaged, Path
from tasks.inference.decoding import Decoder
from tasks.inference.linear import read_scorer
from tasks.inference.linear_parser import LinearParser
from tasks.inference.model import Model, Part, Scorer, Store
from tasks.inference.parsing import TreeDecoder
from tasks.inference.predictor import BasePredictor, Predictor, Predictors
from tasks.kinds.example import Example, Inputs

VERSION = 3  # from version 2 on features are hashed, and from 3 on it may have several tasks
FILE = "bundle.json"
MODEL_VERSION = 2  # version 1 has places for one encoder and one linear model
MODEL_FILE = "model.json"

_REMEDY = "Copy the whole bundle again."
_INT8_SAMPLE = 64
_INSIDE = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")  # a path that cannot lead out of the bundle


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


def open_bundle(path: str | os.PathLike[str], task: str | None = None) -> BasePredictor:
    """With a `task`, only its model is loaded."""
    if files.is_remote(Path(path)):
        raise UserError(f"{path}: a bundle is read from a local disk. Download it first.")
    root = pathlib.Path(path)
    about = _checked_manifest(Path(path))
    has_several = "tasks" in about
    systems = {fit["task"]: fit.get("system", "") for fit in about.get("tasks", [about])}
    if task and task not in systems:
        raise UserError(f"{path} has no task `{task}`. {suggestion(task, systems)}")
    tasks = {}
    for name in [task] if task else systems:
        folder = task_folder(root, name) if has_several else root
        model = read_model(Store(folder, root=root))
        names = {"task": name, "system": systems[name], "bundle": root.resolve().name}
        tasks[name] = Predictor.load(Path(folder), model, is_one_of_several=has_several, **names)
    return Predictors(tasks) if len(tasks) > 1 else tasks[name]


def task_folder(root: pathlib.Path, task: str) -> pathlib.Path:
    return root / "models" / task


def int8_sample(train: Sequence[Example]) -> list[Inputs]:
    """A few training items, which show how large the activations are."""
    return [example.inputs for example in train[:: -(-len(train) // _INT8_SAMPLE)]]


def write_model(model: Model, store: Store, sample: Sequence[Inputs] | None) -> None:
    """With an `int8_sample`, the weights are quantised."""
    counts = collections.Counter[str]()
    if sum(bool(scorer.encoder_width) for scorer in model.scorers) > 1:
        store = store._replace(shares=True)

    def write(part: Part) -> dict[str, Any]:
        counts[part.name] += 1
        prefix = f"{counts[part.name]}-" if counts[part.name] > 1 else ""
        settings = part.write(store._replace(prefix=prefix), sample)
        return {"type": part.name, "prefix": prefix, **settings}

    about = {
        "scorers": [write(scorer) for scorer in model.scorers],
        "weights": list(model.weights),
        "offset": model.offset,
        "decoder": write(model.decoder),
    }
    files.write_json(Path(store / MODEL_FILE), about, version=MODEL_VERSION)


def read_model(store: Store) -> Model:
    def read(settings: dict[str, Any]) -> Any:
        return PARTS[settings["type"]](store._replace(prefix=settings.get("prefix", "")), settings)

    about = files.read_json(Path(store / MODEL_FILE), version=MODEL_VERSION)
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
    listed = {files.relative(path, folder): _summary(path) for path in files.files_under(folder)}
    files.write_json(folder / FILE, about | {"files": listed}, version=VERSION)


def _checked_manifest(folder: Path) -> dict[str, Any]:
    """Refuse what is not a bundle, a newer format, and a file that is not as it was written."""
    if not (folder / FILE).is_file():
        raise UserError(_not_a_bundle(folder))
    about = files.read_json(folder / FILE, version=VERSION)
    try:
        listed = about["files"].items()
        expected = {name: (int(entry["bytes"]), entry["sha256"]) for name, entry in listed}
        tasks = [fit["task"] for fit in about.get("tasks", [about])]
        is_whole = tasks and expected and all(map(_INSIDE.fullmatch, [*tasks, *expected]))
    except (AttributeError, KeyError, TypeError, ValueError):
        is_whole = False
    if not is_whole:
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
    return about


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
    nearby = [*folder.glob(f"*/{FILE}"), *folder.parent.parent.glob(FILE)]
    if nearby:
        return f"{folder} is not a bundle, but {min(nearby).parent} is."
    if (folder / "predictor.json").exists():
        return f"{folder / FILE} is missing. {_REMEDY}"
    return (
        f"{folder} is not a bundle: it has no {FILE}. "
        "`bert-flax bundle CONFIG --output DIR` makes one from a run."
    )


def require(*libraries: str) -> None:
    missing = [name for name in libraries if not importlib.util.find_spec(name)]
    if missing:
        raise UserError(
            f"This needs {' and '.join(missing)}, from the `serve` extra. In the bert-flax "
            f"folder, run: {install_command('serve')}. For a bundle alone, this is enough: "
            "pip install -r BUNDLE/requirements.txt"
        )
