"""A fitted system on disk: JSON and safetensors, so that opening one runs no code."""

from typing import Any

import numpy as np
import safetensors.numpy

from bert_flax import files
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path

VERSION = 1  # a system whose format has changed passes a later version


def save_fitted(
    folder: Path, about: dict[str, Any], arrays: dict[str, np.ndarray], version: int = VERSION
) -> None:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with working_on(path := folder / "weights.safetensors"):
        files.write(path, safetensors.numpy.save(contiguous))
    files.write_json(folder / "model.json", about, version=version)


def load_fitted(
    folder: Path, version: int = VERSION
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    about = files.read_json(folder / "model.json", version=version)
    try:
        return about, safetensors.numpy.load((folder / "weights.safetensors").read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{folder / 'weights.safetensors'} is damaged: {error}") from None
