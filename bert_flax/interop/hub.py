"""Finding a model's files: in a folder, in a bucket or on the Hugging Face hub."""

import contextlib
import json
import os
import pathlib
import tempfile
from collections.abc import Iterator

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import is_folder

_SMALL_FILES = [
    "config.json",
    "tokenizer*.json",
    "vocab.*",
    "merges.txt",
    "*_tokens*.json",
    "*.model",
]
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in order of preference


@contextlib.contextmanager
def model_folder(name: str, *, weights: bool = True) -> Iterator[pathlib.Path]:
    if not (is_folder(name) or weights):
        yield _download(name, _SMALL_FILES)
    elif not is_folder(name):
        for form in _WEIGHTS:
            stem, suffix = os.path.splitext(form)
            shards = [f"{form}.index.json", f"{stem}-*-of-*{suffix}"]
            folder = _download(name, [*_SMALL_FILES, form, *shards])
            if any(folder.glob(f"{form}*")):
                break
        yield folder
    elif os.path.isfile(name):
        raise UserError(f"{name} is a file. Name the model's folder.")
    elif weights and not (Path(name) / "config.json").exists():
        advice = " Name its export/." * (Path(name) / "export").exists()
        raise UserError(f"{name} is not a transformers folder: it has no config.json.{advice}")
    elif files.is_remote(Path(name)):
        with tempfile.TemporaryDirectory() as local:
            for path in files.matching(Path(name) / "*"):
                if weights or path.suffix not in (".safetensors", ".bin"):
                    files.copy(path, Path(local) / path.name)
            yield pathlib.Path(local)
    else:
        yield pathlib.Path(name)


def model_files(name: str) -> list[Path]:
    """Those of a folder that decide the model. A hub name has none."""
    found = files.matching(Path(name) / "*") if is_folder(name) else []
    return [path for path in found if path.suffix in (".json", ".txt", ".safetensors", ".bin")]


def _download(name: str, patterns: list[str]) -> pathlib.Path:
    from huggingface_hub import snapshot_download

    try:
        return pathlib.Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # which HTTP library's errors depends on the hub's version
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"`{name}` is not a folder, and the Hugging Face hub did not give it: {reason}"
        ) from None


def weight_files(folder: pathlib.Path) -> list[pathlib.Path]:
    for name in _WEIGHTS:
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            shards = json.loads(index.read_bytes())["weight_map"].values()
            return [folder / shard for shard in sorted(set(shards))]
    raise UserError(f"{folder} has no weights: neither {' nor '.join(_WEIGHTS)}.")
