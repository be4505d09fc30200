"""One axis of devices, and how batches and weights lie along it."""

from collections.abc import Callable, Sequence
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
    """The axis along which a weight is sharded, if any. Vectors are too small to be worth it."""
    fitting = (axis for axis, size in enumerate(shape) if size % devices == 0)
    return next(fitting, None) if len(shape) > 1 and devices > 1 else None


class Sharding:
    """Weights split among a mesh's devices if `is_full`, or else copied to each of them."""

    def __init__(self, mesh: Mesh, params: Any, is_full: bool, kernel_dtype: Any) -> None:
        self._mesh, self._params, self._kernel_dtype = mesh, params, kernel_dtype
        self._shards = mesh.size if is_full else 1
        self.specs = jax.tree.map(lambda array: array.sharding.spec, self.abstract(params))

    def abstract(self, arrays: Any) -> Any:
        """The shapes of weights or optimizer moments, each with its place on the mesh."""

        def placed(array: Any) -> jax.ShapeDtypeStruct:
            axis = split_axis(array.shape, self._shards)
            spec = EVERYWHERE if axis is None else PartitionSpec(*[None] * axis, AXIS)
            sharding = NamedSharding(self._mesh, spec)
            return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

        return jax.tree.map(placed, arrays)

    def on_each_device(self, function: Callable[..., Any], takes: Any, gives: Any) -> Any:
        # Not jit's automatic partitioning, which would draw the whole batch's dropout on each core.
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=takes, out_specs=gives, check_vma=False
        )

    def gather(self, shards: Any) -> Any:
        """Whole weights from the devices' shards. Kernels travel in the type they are used in."""

        def gather(path: Any, shard: jax.Array, whole: jax.ShapeDtypeStruct) -> jax.Array:
            if path[-1].key == "kernel":
                shard = shard.astype(self._kernel_dtype)
            axis = split_axis(whole.shape, self._shards)
            return shard if axis is None else jax.lax.all_gather(shard, AXIS, axis=axis, tiled=True)

        return jax.tree.map_with_path(gather, shards, self._params)

    def sum_and_scatter(self, gradients: Any) -> Any:
        """This device's shards of the sum of all devices' gradients."""

        def reduce(gradient: jax.Array) -> jax.Array:
            axis = split_axis(gradient.shape, self._shards)
            if axis is None:
                return jax.lax.psum(gradient, AXIS)
            return jax.lax.psum_scatter(gradient, AXIS, scatter_dimension=axis, tiled=True)

        return jax.tree.map(reduce, gradients)


def place_whole(arrays: Any, abstract: Any) -> Any:
    """Arrays that every host has whole, laid out as `abstract` is."""

    def place(array: np.ndarray, like: jax.ShapeDtypeStruct) -> jax.Array:
        return jax.make_array_from_callback(like.shape, like.sharding, lambda index: array[index])

    return jax.tree.map(place, arrays, abstract)


def place_batch(build: Any, size: int, mesh: Mesh) -> Any:
    """A global batch, of which this host builds only the rows that its devices hold.

    `build(first, count)` gives those rows. It is called once for each unbroken run of them.
    """
    sharding = NamedSharding(mesh, BY_EXAMPLE)
    share = size // mesh.size
    local = np.flatnonzero([device.process_index == jax.process_index() for device in mesh.devices])
    runs = np.split(local, np.flatnonzero(np.diff(local) > 1) + 1)
    parts = [build(int(run[0]) * share, len(run) * share) for run in runs]

    def assemble(*rows: np.ndarray) -> jax.Array:
        shares = np.split(np.concatenate(rows), len(local))
        placed = jax.device_put(shares, list(mesh.devices[local]))
        return jax.make_array_from_single_device_arrays(
            (size, *rows[0].shape[1:]), sharding, placed
        )

    return jax.tree.map(assemble, *parts)
