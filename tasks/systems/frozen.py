"""The frozen layers of an encoder, whose states are computed once and kept on disk."""

import dataclasses
import functools
import hashlib
import logging
import pathlib
import shutil
import zlib
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from bert_flax import files
from bert_flax.engine.mesh import BY_EXAMPLE
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from bert_flax.model.encoder import Encoder
from bert_flax.model.pretraining import ENCODERS
from bert_flax.progress import Progress
from tasks.inference.windows import Window
from tasks.systems.encoder_network import Collator, EncoderNetwork, pieces_of, with_pieces
from tasks.systems.facts import FEWEST_INT8_PIECES, MOST_FROZEN_BYTES, gains_from_int8
from tasks.systems.objective import Group, HeadBatch, Items, place

log = logging.getLogger(__name__)

_DTYPE = jnp.bfloat16  # half the disk of float32, and with its range
_WINDOWS_AT_ONCE = 16


class FrozenLayers:
    """Gives a batch the states of the frozen layers in place of its ids.

    Each window's states are a file, named by a hash of the weights and of the window. So every
    task, epoch, seed, size and fold shares them, and no file can be stale. One that is missing or
    damaged is computed again.
    """

    def __init__(
        self,
        network: EncoderNetwork,
        params: Params,
        layers: int,
        pieces: np.ndarray,
        precision: str,
    ) -> None:
        """Batches number the `pieces` that the task uses from 0, and only those are loaded."""
        config = network.config
        depths = network.read_depths or (layers,)
        self._encoder = ENCODERS[config.type](config, network.compute, len(pieces), depths=depths)
        names = ("embeddings", *(f"layer_{n}" for n in range(layers)))
        self.weights = {name: params["encoder"][name] for name in names}
        self._pieces = pieces
        self._read_depths = network.read_depths
        self._may_quantise = precision == "auto"
        self._may_quantise &= gains_from_int8(config.hidden, jax.default_backend())
        self._width = config.hidden * len(depths)
        self._folder: pathlib.Path | None = None
        self._placed: Params | None = None

    def keep(self, windows: Sequence[Window], collator: Collator, folder: Path) -> None:
        """Store the states that `folder` lacks, unless it is a bucket or they are too large."""
        if files.is_remote(folder):
            return
        self._folder = pathlib.Path(folder) / self._digest
        by_path = {self._path(window.ids, window.second): window for window in windows}
        missing = [window for path, window in by_path.items() if not path.exists()]
        if not missing:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        pieces = sum(len(window.ids) for window in missing)
        size = 2 * self._width * pieces
        if size > min(MOST_FROZEN_BYTES, shutil.disk_usage(folder).free / 2):
            log.info("The frozen layers run in every epoch: %.1f GB are too much.", size / 1e9)
            self._folder = None
            return
        is_quantised = self._may_quantise and pieces >= FEWEST_INT8_PIECES
        store = self._store_in_int8 if is_quantised else self._store
        with Progress("frozen layers", len(missing), "windows") as progress:
            for count in store(missing, collator):
                progress.advance(count)
        self._placed = None  # the trained layers need the memory

    def _store(self, windows: list[Window], collator: Collator) -> Iterator[int]:
        """Yields how many windows each batch had."""
        items = collator.items(windows, _WINDOWS_AT_ONCE)
        groups = list(items.batching.by_length())
        for group, batch in zip(groups, items.collate(groups, 0), strict=True):
            self._compute(batch)
            yield len(group.items)

    def _store_in_int8(self, windows: list[Window], collator: Collator) -> Iterator[int]:
        from tasks.inference.onnx_session import batches
        from tasks.inference.onnx_writer import Encoding, frozen_in_int8

        params = self._used_weights()
        encoding = Encoding(self._encoder.config, params, collator.reading, self._read_depths)
        sample = windows[:: -(-len(windows) // _WINDOWS_AT_ONCE)]
        session = frozen_in_int8(encoding, max(self._encoder.depths), sample)
        for numbers in batches([len(window.ids) for window in windows]):
            batch = [windows[number] for number in numbers]
            (states,) = session(batch)
            for window, rows in zip(batch, states.astype(_DTYPE), strict=True):
                _write(self._path(window.ids, window.second), rows[: len(window.ids)])
            yield len(batch)

    def _used_weights(self) -> Params:
        params = {"encoder": self.weights}
        return with_pieces(params, pieces_of(params)[self._pieces])

    def under(self, items: Items) -> Items:
        def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
            for batch in items.collate(groups, first):
                yield batch._replace(inputs=(self.states(batch), *batch.inputs[1:]))

        return dataclasses.replace(items, collate=collate)

    def states(self, batch: HeadBatch) -> np.ndarray:
        if not self._folder:
            return self._compute(batch)
        states = np.zeros((*batch.inputs[0].shape, self._width), _DTYPE)
        for span, path in self._windows(batch):
            stored = path.read_bytes() if path.exists() else b""
            if stored[-4:] != _checksum(stored[:-4]):
                return self._compute(batch)
            states[span] = np.frombuffer(stored[:-4], _DTYPE).reshape(-1, self._width)
        return states

    def _compute(self, batch: HeadBatch) -> np.ndarray:
        if self._placed is None:
            self._placed = place(self._used_weights()["encoder"])
        inputs = place(batch.inputs[:4], BY_EXAMPLE)
        states = jax.device_get(_states(self._encoder, self._placed, *inputs))
        if self._folder:
            for span, path in self._windows(batch):
                _write(path, states[span])
        return states

    def _windows(self, batch: HeadBatch) -> Iterator[tuple[tuple[int, np.ndarray], pathlib.Path]]:
        """Where each window lies in the batch, and its file."""
        ids, segments, texts = batch.inputs[:3]
        for row, numbers in enumerate(texts):
            for number in range(1, numbers.max() + 1):
                span = row, numbers == number
                yield span, self._path(ids[span], int((segments[span] == 0).sum()))

    def _path(self, ids: Sequence[int], second: int) -> pathlib.Path:
        assert self._folder
        window = np.append(self._pieces[ids], second).astype(np.int32)
        return self._folder / hashlib.sha256(window.tobytes()).hexdigest()[:32]

    @functools.cached_property
    def _digest(self) -> str:
        encoder = self._encoder
        shape = encoder.config.model_dump(exclude={"layers", "dropout", "attention_dropout"})
        precision = encoder.compute, self._may_quantise
        digest = hashlib.sha256(repr((shape, encoder.depths, precision)).encode())
        for weight in jax.tree.leaves(self.weights):
            digest.update(weight.ravel(order="K"))
        return digest.hexdigest()[:16]


def _write(path: pathlib.Path, states: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)  # the user may delete it at any time
    content = states.tobytes()
    path.write_bytes(content + _checksum(content))


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(4)  # from 1, so that a file of zeros does not pass


@functools.partial(jax.jit, static_argnums=0)
def _states(encoder: Encoder, params: Params, *inputs: jax.Array) -> jax.Array:
    ids, segments, texts, positions = inputs
    states = encoder.apply({"params": params}, ids, segments, texts, positions=positions)
    return jnp.where(texts[..., None] > 0, jnp.asarray(states), 0).astype(_DTYPE)
