"""Building an ONNX graph node by node, with its dense layers in float32 or in int8."""

import pathlib
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

from tasks.inference.onnx_session import FILE, FrozenSession, Session
from tasks.inference.windows import Window

Value = str  # the name of a tensor in the graph
Weights = Mapping[str, Any]

_OPSET = 23  # the first with Attention and RotaryEmbedding
_LARGEST_FILE = 2_000_000_000  # protobuf cannot hold more, so the weights then get their own file
# A CPU without VNNI adds two products of bytes in 16 bits, and 2 * 255 * 64 just fits.
_LARGEST_WEIGHT = 64


class Graph:
    def __init__(self) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "encoder", [], []),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=11,
            producer_name="bert-flax",
        )
        self._graph = self.model.graph
        self._bytes = 0

    def input(self, name: str, *axes: str | int, dtype: int = TensorProto.INT64) -> Value:
        self._graph.input.append(helper.make_tensor_value_info(name, dtype, axes))
        return name

    def output(self, name: str, x: Value, *axes: str | int) -> None:
        self._graph.node.append(helper.make_node("Identity", [x], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, axes))

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Add a node. An input that is not a name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        result = f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def constant(self, value: Any) -> Value:
        array = np.asarray(value)
        name = f"constant_{len(self._graph.initializer)}"
        if array.dtype.kind == "f":
            array = array.astype(np.float32, copy=False)
        self._bytes += array.nbytes
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def look_up(self, table: np.ndarray, rows: Value) -> Value:
        return self("Gather", table, rows)

    def dense(self, x: Value, *layers: Weights) -> list[Value]:
        """The output of each of the layers, which all read `x`."""
        return [self.float_dense(x, layer) for layer in layers]

    def float_dense(self, x: Value, layer: Weights) -> Value:
        return self.add_bias(self("MatMul", x, layer["kernel"]), layer)

    def add_bias(self, x: Value, layer: Weights) -> Value:
        return self("Add", x, layer["bias"]) if "bias" in layer else x

    def save(self, path: pathlib.Path) -> None:
        for tensor in self._graph.initializer if self._bytes > _LARGEST_FILE else ():
            if len(tensor.dims) > 1:
                set_external_data(tensor, f"{path.name}.data")
        onnx.save(self.model, path)


class _Int8Tables(Graph):
    def look_up(self, table: np.ndarray, rows: Value) -> Value:
        # In parts, since a multilingual model's table takes a gigabyte.
        parts = (_quantised(part, 127, axis=1) for part in np.array_split(table, 16))
        whole, scales = map(np.concatenate, zip(*parts, strict=True))
        gathered = self("Cast", self("Gather", whole, rows), to=TensorProto.FLOAT)
        return self("Mul", gathered, self("Gather", scales, rows))


class Int8Graph(_Int8Tables):
    """Weights in int8. Activations have a scale for each piece, found as the model runs.

    onnxruntime's own dynamic quantisation has one scale for a whole batch, which is coarser and
    makes a text's answer depend on the texts beside it.
    """

    def __init__(self, ranges: Iterable[np.ndarray]) -> None:
        """`ranges` has, for each call of `dense`, the largest size of each feature of its input."""
        super().__init__()
        self.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        self._ranges = iter(ranges)

    def dense(self, x: Value, *layers: Weights) -> list[Value]:
        # A few features are tens of times as large as the rest. Half of that is moved into the
        # weights, as in SmoothQuant (Xiao et al. 2023).
        of_weights = np.abs(np.hstack([layer["kernel"] for layer in layers])).max(axis=1)
        factors = np.sqrt(_at_least_typical(next(self._ranges)) / _at_least_typical(of_weights))
        x = self("Mul", x, 1 / factors)

        largest = self("Max", self("ReduceMax", self("Abs", x), [-1]), 1e-12)
        step = self.constant(1 / 127)
        zero = self.constant(np.uint8(128))
        x = self("QuantizeLinear", self("Div", x, largest), step, zero)
        outputs = []
        for layer in layers:
            whole, scales = _quantised(layer["kernel"] * factors[:, None], _LARGEST_WEIGHT, axis=0)
            inputs = x, whole, step, scales[0], zero
            product = self("MatMulIntegerToFloat", *inputs, domain="com.microsoft")
            outputs.append(self.add_bias(self("Mul", product, largest), layer))
        return outputs


class _MeasuringGraph(_Int8Tables):
    """Its layers are in float32, with the `ranges` for `Int8Graph` as further outputs."""

    def dense(self, x: Value, *layers: Weights) -> list[Value]:
        largest = self("ReduceMax", self("Abs", x), [0, 1], keepdims=0)
        self.output(f"range_{largest}", largest, len(layers[0]["kernel"]))
        return super().dense(x, *layers)


def _at_least_typical(sizes: np.ndarray) -> np.ndarray:
    """Raise sizes to the median: a feature that is small in the sample may be large elsewhere."""
    return sizes.clip(min=max(np.median(sizes), sizes.max() / 1000, 1e-12))


def _quantised(matrix: np.ndarray, largest: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers up to `largest`, and their scales, which are constant along `axis`."""
    matrix = np.asarray(matrix, np.float32)
    scales = np.abs(matrix).max(axis=axis, keepdims=True).clip(min=1e-12) / np.float32(largest)
    return np.rint(matrix / scales).astype(np.int8), scales


def save_graph(
    write: Callable[[Graph], None],
    path: pathlib.Path,
    sample: Sequence[Window],
    lower: pathlib.Path | None,
) -> None:
    """With a `sample`, in int8. `lower` is the graph of any frozen layers under this one."""
    graph = Graph()
    if sample:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            measuring = pathlib.Path(scratch) / FILE
            graph = _MeasuringGraph()
            write(graph)
            graph.save(measuring)
            del graph  # it may take gigabytes
            session = Session(measuring, FrozenSession(lower) if lower else None)
            by_window = [session([window])[:-1] for window in sample]  # the last is the logits
            del session
        graph = Int8Graph(np.max(ranges, axis=0) for ranges in zip(*by_window, strict=True))
    write(graph)
    graph.save(path)
