"""Finding a model's files: in a folder, in a bucket or on the Hugging Face hub."""

import contextlib
import fnmatch
import importlib.util
import json
import os
import pathlib
import re
import tempfile
from collections.abc import Iterator
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from bert_flax.hub_files import explained
from bert_flax.settings import ModelChoice, is_folder

_TOKENIZER_FILES = ["tokenizer*.json", "vocab.*", "merges.txt", "*_tokens*.json", "*.model"]
_SMALL_FILES = ["config.json", *_TOKENIZER_FILES]
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in order of preference
_SECONDS_TO_ANSWER = 10


@contextlib.contextmanager
def model_folder(name: str, *, weights: bool = True) -> Iterator[pathlib.Path]:
    if not is_folder(name):
        yield _from_hub(name, weights)
    elif os.path.isfile(name):
        raise UserError(f"{name} is a file. Name the model's folder.")
    elif weights and not (Path(name) / "config.json").exists():
        advice = " Name its export/." if (Path(name) / "export").exists() else ""
        raise UserError(f"{name} is not a transformers folder: it has no config.json.{advice}")
    elif files.is_remote(Path(name)):
        with tempfile.TemporaryDirectory() as local:
            for path in files.matching(Path(name) / "*"):
                if weights or path.suffix not in (".safetensors", ".bin"):
                    files.copy(path, Path(local) / path.name)
            yield pathlib.Path(local)
    else:
        yield pathlib.Path(name)


def pin(choice: ModelChoice) -> str | None:
    """The commit of a hub model. Once it has been asked for, `choice` keeps to it."""
    if choice.is_on_hub and not choice.commit:
        choice.pin(_from_hub(str(choice.pinned_model), weights=False).name)
    return choice.commit


def model_files(name: str) -> list[Path]:
    """The files in a model's folder that decide its results. A hub name has none."""
    paths = files.matching(Path(name) / "*") if is_folder(name) else []
    chosen = [path for path in paths if path.suffix in (".json", ".txt", ".safetensors", ".bin")]
    return sorted({*chosen, *vocabulary_files(Path(name))}) if paths else []


def vocabulary_files(folder: Path) -> list[Path]:
    """The tokenizer's files. A SentencePiece model counts only if there is no other."""
    listed = (folder / name for name in ("tokenizer.json", "vocab.txt", "vocab.json"))
    return [path for path in listed if path.exists()] or files.matching(folder / "*.model")


def needs_login_or_pytorch(name: str) -> str | None:
    """What another machine would need to load the model, as the end of a sentence."""
    if is_folder(name):
        present = {path.name for path in files.matching(Path(name) / "*")}
    else:
        about = _about(name)
        if about.gated or about.private:
            return "is gated or private, and needs your login"
        present = {file.rfilename for file in about.siblings or ()}
    if _weight_patterns(present)[:1] == [_WEIGHTS[1]]:
        return f"has only {_WEIGHTS[1]}, and needs PyTorch"
    return None


def download_size(name: str) -> int:
    """The bytes of weights that loading the model will download."""
    if is_folder(name) or _cached(name, weights=True):
        return 0
    sizes = {file.rfilename: file.size for file in _about(name, files_metadata=True).siblings}
    patterns = _readable_weights(name, set(sizes))
    return sum(sizes[file] or 0 for pattern in patterns for file in fnmatch.filter(sizes, pattern))


def _readable_weights(name: str, present: set[str]) -> list[str]:
    patterns = _weight_patterns(present)
    if patterns[:1] == [_WEIGHTS[1]] and not importlib.util.find_spec("torch"):
        raise UserError(f"`{name}` has only {_WEIGHTS[1]}, which needs `pip install torch`.")
    return patterns


def _split(name: str) -> tuple[str, str]:
    """A hub name may end in @REVISION."""
    repository, _, revision = name.partition("@")
    return repository, revision or "main"


def _from_hub(name: str, weights: bool) -> pathlib.Path:
    """The folder in the hub's cache, which is named by its commit."""
    from huggingface_hub import constants

    if re.fullmatch("[0-9a-f]{40}", _split(name)[1]) and (folder := _cached(name, weights)):
        return folder  # a commit never changes
    try:
        # A download sets no time limit on its own first request.
        present = {file.rfilename for file in _about(name).siblings or ()}
        patterns = _SMALL_FILES + (_readable_weights(name, present) if weights else [])
        with working_on(constants.HF_HUB_CACHE), explained(*_split(name), is_model=True):
            return _snapshot(name, patterns)
    except UserError:
        if folder := _cached(name, weights):
            return folder
        raise


def _about(name: str, **options: Any) -> Any:
    from huggingface_hub import model_info

    repository, revision = _split(name)
    with explained(repository, revision, is_model=True):
        return model_info(repository, revision=revision, timeout=_SECONDS_TO_ANSWER, **options)


def _snapshot(name: str, patterns: list[str], **options: Any) -> pathlib.Path:
    from huggingface_hub import snapshot_download

    repository, revision = _split(name)
    folder = snapshot_download(repository, revision=revision, allow_patterns=patterns, **options)
    return pathlib.Path(folder)


def _weight_patterns(present: set[str]) -> list[str]:
    for form in _WEIGHTS:
        stem, suffix = os.path.splitext(form)
        if present & {form, f"{form}.index.json"}:
            return [form, f"{form}.index.json", f"{stem}-*-of-*{suffix}"]
    return []


def _cached(name: str, weights: bool) -> pathlib.Path | None:
    """The folder of an earlier download, if it has all the files that are needed."""
    with contextlib.suppress(OSError, ValueError, UserError):
        folder = _snapshot(name, _SMALL_FILES, local_files_only=True)
        needed = weight_files(folder) if weights else []
        if vocabulary_files(Path(folder)) and all(path.exists() for path in needed):
            return folder
    return None


def weight_files(folder: pathlib.Path) -> list[pathlib.Path]:
    for name in _WEIGHTS:
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            shards = json.loads(index.read_bytes())["weight_map"].values()
            return [folder / shard for shard in sorted(set(shards))]
    raise UserError(f"{folder} has no weights: neither {' nor '.join(_WEIGHTS)}.")
