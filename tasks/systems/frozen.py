"""The frozen layers of an encoder, whose states are computed once and kept on disk."""

import dataclasses
import functools
import hashlib
import logging
import pathlib
import shutil
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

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
from tasks.systems.encoder_network import pieces_of, with_pieces
from tasks.systems.facts import MOST_FROZEN_BYTES, freezes_in_int8
from tasks.systems.fine_tuned import FittedBert, frozen_digest, frozen_weights
from tasks.systems.objective import Group, HeadBatch, Items, place

log = logging.getLogger(__name__)

_DTYPE = jnp.bfloat16  # half the disk of float32, and with its range
_WINDOWS_AT_ONCE = 16
_SAMPLE_LENGTH = 64
_COMMON_PIECES = 10_000  # a vocabulary usually starts with its commonest


class FrozenLayers:
    """Gives a batch the states of the frozen layers in place of its ids.

    Each window's states are a file, named by a hash of the weights and of the window. So every
    task, epoch, seed, size and fold shares them, and no file can be stale. One that is missing or
    damaged is computed again.
    """

    def __init__(
        self, model: FittedBert, params: Params, layers: int, pieces: np.ndarray, precision: str
    ) -> None:
        """Batches number the `pieces` that the task uses from 0, and only those are loaded."""
        network = model.network
        config = network.config
        depths = network.read_depths or (layers,)
        self._model = model
        self._encoder = ENCODERS[config.type](config, network.compute, len(pieces), depths=depths)
        self.weights = frozen_weights(params, layers)
        self.is_int8 = layers > 0 and freezes_in_int8(config, precision, jax.default_backend())
        self._pieces = pieces
        self._width = config.hidden * len(depths)
        self._folder: pathlib.Path | None = None
        self._loaded: Any = None  # the weights on the devices, or a session in int8

    def keep(self, windows: Sequence[Window], folder: Path) -> None:
        """Store the states that `folder` lacks, unless it is a bucket or they are too large."""
        if files.is_remote(folder):
            return
        network = self._model.network
        digest = frozen_digest(network, self.weights, network.compute, self.is_int8)
        self._folder = pathlib.Path(folder) / digest
        by_path = {self._path(window.ids, window.second): window for window in windows}
        missing = [window for path, window in by_path.items() if not path.exists()]
        if not missing:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        size = 2 * self._width * sum(len(window.ids) for window in missing)
        if size > min(MOST_FROZEN_BYTES, shutil.disk_usage(folder).free / 2):
            log.info("The frozen layers run in every epoch: %.1f GB are too much.", size / 1e9)
            self._folder = None
            return
        items = self._model.collator.items(missing, _WINDOWS_AT_ONCE)
        groups = list(items.batching.by_length())
        with Progress("frozen layers", len(missing), "windows") as progress:
            for group, batch in zip(groups, items.collate(groups, 0), strict=True):
                self._compute(batch)
                progress.advance(len(group.items))
        self._loaded = None  # the trained layers need the memory

    def under(self, items: Items) -> Items:
        def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
            for batch in items.collate(groups, first):
                yield batch._replace(inputs=(self.states(batch), *batch.inputs[1:]))

        return dataclasses.replace(items, collate=collate)

    def states(self, batch: HeadBatch) -> np.ndarray:
        if not self._folder:
            return self._compute(batch)
        states = np.zeros((*batch.inputs[0].shape, self._width), _DTYPE)
        for span, window in _windows(batch):
            path = self._path(window.ids, window.second)
            stored = path.read_bytes() if path.exists() else b""
            if stored[-4:] != _checksum(stored[:-4]):
                return self._compute(batch)
            states[span] = np.frombuffer(stored[:-4], _DTYPE).reshape(-1, self._width)
        return states

    def _compute(self, batch: HeadBatch) -> np.ndarray:
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)  # the user may delete it at any time
        states = self._in_int8(batch) if self.is_int8 else self._on_devices(batch)
        if self._folder:
            for span, window in _windows(batch):
                content = states[span].tobytes()
                self._path(window.ids, window.second).write_bytes(content + _checksum(content))
        return states

    def _on_devices(self, batch: HeadBatch) -> np.ndarray:
        self._loaded = self._loaded or place(self._weights_of(self._pieces)["encoder"])
        inputs = place(batch.inputs[:4], BY_EXAMPLE)
        return jax.device_get(_states(self._encoder, self._loaded, *inputs))

    def _in_int8(self, batch: HeadBatch) -> np.ndarray:
        """A window at a time, so that its states do not depend on its batch."""
        self._loaded = self._loaded or self._quantised()
        states = np.zeros((*batch.inputs[0].shape, self._width), _DTYPE)
        for span, window in _windows(batch):
            states[span] = self._loaded([window])[0][0]
        return states

    def _quantised(self) -> Any:
        """Random pieces show how large the activations are, so that no task affects the result."""
        from tasks.inference.onnx_writer import Encoding, frozen_in_int8

        network = self._model.network
        reading = self._model.reading
        length = min(_SAMPLE_LENGTH, network.config.positions)
        most = min(_COMMON_PIECES, network.vocab_size)
        rows = np.random.default_rng(0).integers(most, size=(_WINDOWS_AT_ONCE, length))
        rows[:, 0] = reading.tokenizer.special.cls
        rows[:, -1] = reading.tokenizer.special.sep
        params = self._weights_of(np.append(self._pieces, rows))
        numbers = len(self._pieces) + np.arange(rows.size).reshape(rows.shape)
        sample = [Window(list(ids), [], length) for ids in numbers]
        encoding = Encoding(network.config, params, reading, network.read_depths)
        return frozen_in_int8(encoding, max(self._encoder.depths), sample, self._folder)

    def _weights_of(self, pieces: np.ndarray) -> Params:
        params = {"encoder": self.weights}
        return with_pieces(params, pieces_of(params)[pieces])

    def _path(self, ids: Sequence[int], second: int) -> pathlib.Path:
        assert self._folder
        window = np.append(self._pieces[ids], second).astype(np.int32)
        return self._folder / hashlib.sha256(window.tobytes()).hexdigest()[:32]


def _windows(batch: HeadBatch) -> Iterator[tuple[tuple[int, np.ndarray], Window]]:
    """Each window, and where it lies in the batch."""
    ids, segments, texts = batch.inputs[:3]
    for row, numbers in enumerate(texts):
        for number in range(1, numbers.max() + 1):
            span = row, numbers == number
            yield span, Window(ids[span].tolist(), [], int((segments[span] == 0).sum()))


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(4)  # from 1, so that a file of zeros does not pass


@functools.partial(jax.jit, static_argnums=0)
def _states(encoder: Encoder, params: Params, *inputs: jax.Array) -> jax.Array:
    ids, segments, texts, positions = inputs
    states = encoder.apply({"params": params}, ids, segments, texts, positions=positions)
    return jnp.where(texts[..., None] > 0, jnp.asarray(states), 0).astype(_DTYPE)
