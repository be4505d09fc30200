"""One axis of devices, and how batches and weights lie along it."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "data"
BY_EXAMPLE = PartitionSpec(AXIS)
EVERYWHERE = PartitionSpec()


def make_mesh(devices: Sequence[Any]) -> Mesh:
    return Mesh(mesh_utils.create_device_mesh((len(devices),), devices), (AXIS,))


def split_axis(shape: tuple[int, ...], devices: int) -> int | None:
    """Where a weight is cut into shares. Vectors are too small to be worth a message."""
    fitting = (axis for axis, size in enumerate(shape) if size % devices == 0)
    return next(fitting, None) if len(shape) > 1 and devices > 1 else None


def weight_spec(shape: tuple[int, ...], shares: int) -> PartitionSpec:
    axis = split_axis(shape, shares)
    return EVERYWHERE if axis is None else PartitionSpec(*[None] * axis, AXIS)


def place_whole(arrays: Any, abstract: Any) -> Any:
    """Arrays that every host has whole, laid out as `abstract` is."""

    def place(array: np.ndarray, like: jax.ShapeDtypeStruct) -> jax.Array:
        return jax.make_array_from_callback(like.shape, like.sharding, lambda index: array[index])

    return jax.tree.map(place, arrays, abstract)


def place_batch(build: Any, size: int, mesh: Mesh) -> Any:
    """A global batch, of which this host builds only the rows that its own devices hold.

    `build(first, count)` gives those rows. It is called once for each unbroken run of them.
    """
    sharding = NamedSharding(mesh, BY_EXAMPLE)
    share = size // mesh.size
    mine = np.flatnonzero([device.process_index == jax.process_index() for device in mesh.devices])
    runs = np.split(mine, np.flatnonzero(np.diff(mine) > 1) + 1)
    parts = [build(int(run[0]) * share, len(run) * share) for run in runs]

    def assemble(*rows: np.ndarray) -> jax.Array:
        shares = np.split(np.concatenate(rows), len(mine))
        placed = jax.device_put(shares, list(mesh.devices[mine]))
        return jax.make_array_from_single_device_arrays(
            (size, *rows[0].shape[1:]), sharding, placed
        )

    return jax.tree.map(assemble, *parts)
