"""The layers that hold weights, in int8."""

import functools
import pathlib
import tempfile
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from onnx import TensorProto, helper

from tasks.serving.onnx.graph import Graph, Value, Weights
from tasks.serving.onnx.session import FILE, Session
from tasks.serving.windows import Window

# A CPU without VNNI adds two products of bytes in 16 bits, and 2 * 255 * 64 just fits.
_LARGEST_WEIGHT = 64


class Int8Graph(Graph):
    """Activations have a scale for each piece, found as the model runs.

    onnxruntime's own dynamic quantisation has one scale for a whole batch, which is coarser and
    makes a text's answer depend on the texts beside it.
    """

    def __init__(self, ranges: Iterable[np.ndarray]) -> None:
        """`ranges` has, for each call of `dense`, the largest size of each feature of its input."""
        super().__init__()
        self.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        self._ranges = iter(ranges)

    def look_up(self, table: np.ndarray, rows: Value) -> Value:
        whole, scales = _quantised(table, 127, axis=1)
        found = self("Cast", self("Gather", whole, rows), to=TensorProto.FLOAT)
        return self("Mul", found, self("Gather", scales, rows))

    def dense(self, x: Value, *layers: Weights) -> list[Value]:
        # A few features are tens of times as large as the rest. Half of that is moved into the
        # weights, as in SmoothQuant (Xiao et al. 2023).
        of_weights = np.abs(np.hstack([layer["kernel"] for layer in layers])).max(axis=1)
        factors = np.sqrt(_at_least_typical(next(self._ranges)) / _at_least_typical(of_weights))
        x = self("Mul", x, 1 / factors)

        largest = self("Max", self("ReduceMax", self("Abs", x), [-1]), 1e-12)
        step, zero = self.constant(1 / 127), self.constant(np.uint8(128))
        x = self("QuantizeLinear", self("Div", x, largest), step, zero)
        outputs = []
        for layer in layers:
            whole, scales = _quantised(layer["kernel"] * factors[:, None], _LARGEST_WEIGHT, axis=0)
            inputs = x, whole, step, scales[0], zero
            product = self("MatMulIntegerToFloat", *inputs, domain="com.microsoft")
            outputs.append(self.add_bias(self("Mul", product, largest), layer))
        return outputs


class _MeasuringGraph(Graph):
    def dense(self, x: Value, *layers: Weights) -> list[Value]:
        largest = self("ReduceMax", self("Abs", x), [0, 1], keepdims=0)
        self.output(f"range_{largest}", largest, len(layers[0]["kernel"]))
        return super().dense(x, *layers)


def measure_ranges(
    write: Callable[[Graph], None], windows: Sequence[Window], folder: pathlib.Path
) -> list[np.ndarray]:
    """The `ranges` for `Int8Graph`, measured on the float32 model that `write` makes.

    That model is saved in a temporary folder inside `folder`.
    """
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write(graph := _MeasuringGraph())
        graph.save(path := pathlib.Path(scratch) / FILE)
        del graph  # it may take gigabytes
        session = Session(path)
        by_window = [session([window])[:-1] for window in windows]  # the last is the logits
        del session
    return [functools.reduce(np.maximum, ranges) for ranges in zip(*by_window, strict=True)]


def _at_least_typical(sizes: np.ndarray) -> np.ndarray:
    """Raise sizes to the median: a feature that is small in the sample may be large elsewhere."""
    return sizes.clip(min=max(np.median(sizes), sizes.max() / 1000, 1e-12))


def _quantised(matrix: np.ndarray, largest: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers up to `largest`, and their scales, which are constant along `axis`."""
    matrix = np.asarray(matrix, np.float32)
    scales = np.abs(matrix).max(axis=axis, keepdims=True).clip(min=1e-12) / np.float32(largest)
    return np.rint(matrix / scales).astype(np.int8), scales
