"""The size of a fitted model, counted from its files."""

import json
import math

from bert_flax import files
from bert_flax.files import Path
from tasks.study.cards import FIT_CARD
from tasks.study.layout import ResultFolder, RunFolder
from tasks.systems.system import System

_NOT_WEIGHTS = ("__metadata__", "memory")  # `memory` is a tagger's pooled vectors


def saved_files(folder: ResultFolder) -> list[Path]:
    """The files in model/, except for the card, which is the user's to edit."""
    return [path for path in files.files_under(folder.model) if path != folder.path / FIT_CARD]


def model_size(system: System, folder: ResultFolder, run: RunFolder) -> dict[str, int | None]:
    """The `parameters` and `bytes` in model/, and the `embedding_bytes` that it reads elsewhere."""
    saved = saved_files(folder)
    return {
        "parameters": sum(_parameters(path) for path in saved if path.suffix == ".safetensors"),
        "bytes": sum(path.stat().length for path in saved),
        "embedding_bytes": _embedding_bytes(system, run),
    }


def _embedding_bytes(system: System, run: RunFolder) -> int | None:
    paths = [path for need in system.needs() for path in run.embedding_files(need)]
    if system.reloads_needs:
        paths += system.outside_files()
        if not paths:  # flair keeps a model that was given by name in a cache of its own
            return None
    return sum(path.stat().length for path in set(paths))


def _parameters(path: Path) -> int:
    """The number of floats in a safetensors file. Its integers only index sparse weights."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    arrays = (array for name, array in header.items() if name not in _NOT_WEIGHTS)
    return sum(math.prod(array["shape"]) for array in arrays if "F" in array["dtype"])
