"""A checkpoint in one .npz file, for a model that trains on one host."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path

VERSION = 1


def save(path: Path, about: dict[str, Any], trees: Mapping[str, Any]) -> None:
    """Write JSON values and named trees of arrays. A tree that is None is left out."""
    trees = {name: tree for name, tree in trees.items() if tree is not None}
    header = json.dumps({"version": VERSION, "about": about, "trees": list(trees)})
    arrays = {jax.tree_util.keystr(key): leaf for key, leaf in jax.tree.leaves_with_path(trees)}
    with files.writing(path) as file:
        np.savez(file, header=header, **arrays)


def read_about(path: Path) -> dict[str, Any]:
    with _opened(path) as (header, _):
        return header["about"]


def read_trees(path: Path, like: Mapping[str, Any]) -> dict[str, Any]:
    """The trees that the file holds, with the structures and types of those in `like`."""
    with _opened(path) as (header, arrays):

        def read(key: Any, leaf: Any) -> np.ndarray:
            return arrays[jax.tree_util.keystr(key)].view(leaf.dtype).reshape(leaf.shape)

        return jax.tree.map_with_path(read, {name: like[name] for name in header["trees"]})


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as arrays:
                header = json.loads(arrays["header"].item())
                files.check_version(path, header["version"], VERSION)
                yield header, arrays
        except (UserError, MemoryError):
            raise
        except Exception as error:  # zipfile and NumPy have no one type for this
            raise files.Damaged(f"{path} is damaged.") from error
