"""Running a bundle's encoder in onnxruntime."""

import collections
import importlib.util
import os
import pathlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

# As it is imported, onnxruntime would write a device id and queue an event for Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from bert_flax.interop.names import FAMILIES
from bert_flax.vocab.tokenizer import SpecialIds, Tokenizer
from tasks.inference.model import Store
from tasks.inference.windows import READINGS, Encoder, Reading, Window

FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"

_MOST_POSITIONS = 2048  # in a batch. Larger ones are no faster on a CPU.
_MOST_REMEMBERED = 400e6  # bytes: a full batch of `predict` in a large encoder
_MOST_PADDING = 32  # positions in a batch: about what another call of the model costs


class Session:
    """An onnxruntime session that takes windows. Several threads may call it at once."""

    def __init__(self, path: pathlib.Path, lower: "FrozenSession | None" = None) -> None:
        self._lower = lower
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _threads()
        # Idle threads would otherwise spin, on the cores that cut the next texts.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_mem_pattern = False  # it would keep a plan for every shape of batch
        options.log_severity_level = 3
        onnxruntime.disable_telemetry_events()  # Windows has its own channel for them
        self._model = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = [given.name for given in self._model.get_inputs()]

    def __call__(self, windows: Sequence[Window]) -> list[np.ndarray]:
        """The model's outputs for one batch."""
        length = max(len(window.ids) for window in windows)
        ids, mask, segments = np.zeros((3, len(windows), length), np.int64)
        places = np.zeros((len(windows), max(len(window.places) for window in windows)), np.int64)
        spans = np.zeros((2, len(windows), max(len(window.spans) for window in windows)), np.int64)
        for row, window in enumerate(windows):
            end = len(window.ids)
            ids[row, :end] = window.ids
            mask[row, :end] = 1
            segments[row, window.second : end] = 1
            places[row, : len(window.places)] = window.places
            if window.spans:
                spans[:, row, : len(window.spans)] = np.transpose(window.spans)
        given = {
            "input_ids": ids,
            "attention_mask": mask,
            "token_type_ids": segments,
            "places": places,
            "first_pieces": spans[0],
            "last_pieces": spans[1],
        }
        if self._lower:
            given["states"] = self._lower.states(windows)
        return self._model.run(None, {name: given[name] for name in self.inputs})


class FrozenSession(Session):
    """Layers that several encoders share. It remembers its latest windows, so each is run once."""

    def __init__(self, path: pathlib.Path) -> None:
        super().__init__(path)
        self._known = collections.OrderedDict[tuple[int, ...], np.ndarray]()
        self._bytes = 0
        self._lock = threading.Lock()

    def states(self, windows: Sequence[Window]) -> np.ndarray:
        keys = [(window.second, *window.ids) for window in windows]
        with self._lock:
            known = {key: self._known[key] for key in keys if key in self._known}
        new = {key: window for key, window in zip(keys, windows, strict=True) if key not in known}
        if new:
            (batch,) = self(list(new.values()))
            known |= {
                key: rows[: len(key) - 1].copy() for key, rows in zip(new, batch, strict=True)
            }
            self._remember({key: known[key] for key in new})
        shape = len(keys), max(map(len, known.values())), known[keys[0]].shape[1]
        padded = np.zeros(shape, np.float32)
        for row, key in enumerate(keys):
            padded[row, : len(known[key])] = known[key]
        return padded

    def _remember(self, states: dict[tuple[int, ...], np.ndarray]) -> None:
        with self._lock:
            for key in states.keys() - self._known.keys():
                self._known[key] = states[key]
                self._bytes += states[key].nbytes
            while self._bytes > _MOST_REMEMBERED:
                self._bytes -= self._known.popitem(last=False)[1].nbytes


T = TypeVar("T")
_opened = weakref.WeakValueDictionary[object, Any]()


def _shared(path: pathlib.Path, read: Callable[[pathlib.Path], T]) -> T:
    """What a file of a bundle's `shared` folder holds, read once for all that use it."""
    key = path, path.stat().st_mtime_ns
    part = _opened[key] = _opened.get(key) or read(path)
    return part


class OnnxEncoder(Encoder):
    def __init__(self, session: Session, reading: Reading) -> None:
        self.session = session
        self._reading = reading

    @classmethod
    def read(cls, store: Store, settings: dict[str, Any]) -> Self:
        """What `onnx_writer.write_encoder` wrote."""

        def read_tokenizer(path: pathlib.Path) -> Tokenizer:
            return Tokenizer(path.read_bytes().decode(), SpecialIds(**settings["special_ids"]))

        lower = None
        if "frozen" in settings:
            lower = _shared(store.shared / settings["frozen"], FrozenSession)
            tokenizer = _shared(store.shared / settings["tokenizer"], read_tokenizer)
        else:
            tokenizer = read_tokenizer(store / TOKENIZER_FILE)
        family = FAMILIES[settings["model_type"]]
        recases = settings.get("recases", False)
        reading = READINGS[settings["reading"]](tokenizer, settings["length"], family, recases)
        return cls(Session(store / FILE, lower), reading)

    @property
    def reading(self) -> Reading:
        return self._reading

    def run(self, windows: list[Window]) -> list[np.ndarray]:
        by_window = [np.empty(0)] * len(windows)
        for batch in batches([len(window.ids) for window in windows]):
            (logits,) = self.session([windows[number] for number in batch])
            for number, rows in zip(batch, logits, strict=True):
                by_window[number] = rows[: len(windows[number].places)]
        return by_window


def batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The numbers of the windows, from the shortest, in batches of bounded size and padding."""
    batch = list[int]()
    real = 0
    for number in sorted(range(len(lengths)), key=lengths.__getitem__):
        length = lengths[number]
        padded = len(batch) * length
        if batch and (padded + length > _MOST_POSITIONS or padded - real > _MOST_PADDING):
            yield batch
            batch = []
            real = 0
        batch.append(number)
        real += length
    if batch:
        yield batch


def _threads() -> int:
    """How many threads to use. 0 leaves it to onnxruntime, which ignores a container's quota."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    if wanted.isdecimal():
        return int(wanted)
    if not importlib.util.find_spec("loky"):  # a stored bundle's requirements.txt may lack it
        return 0
    from bert_flax.parallel import cores

    # With the whole machine, onnxruntime does better: it takes one for each physical core.
    return 0 if cores() == os.cpu_count() else cores()
