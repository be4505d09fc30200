"""The encoders of `bert_flax.model` under a classifier, as an ONNX graph.

It is written out, and not traced, so that attention, layer norm and GELU are each one operator
and the batch and the length stay free. The tests hold it to the Flax model and to transformers.
"""

import json
import pathlib
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from onnx import TensorProto

from tasks.inference.model import Store
from tasks.inference.onnx_graph import Graph, Value, Weights, save_graph
from tasks.inference.onnx_session import FILE, TOKENIZER_FILE, Session
from tasks.inference.windows import Reading, Window
from tasks.kinds.example import Inputs

if TYPE_CHECKING:
    from bert_flax.model.config import ModelConfig

_END = np.iinfo(np.int32).max  # beyond any position


class Encoding(NamedTuple):
    """An `EncoderNetwork`, with its weights and its reading."""

    config: "ModelConfig"
    params: Weights
    reading: Reading
    read_depths: tuple[int, ...] = ()


def write_encoder(
    store: Store,
    encoder: Encoding,
    int8_sample: Sequence[Inputs] | None,
    frozen: int | None = None,
    digest: str = "",
) -> dict[str, Any]:
    """Write the graph and the tokenizer, and return the settings for `OnnxEncoder.read`.

    The `frozen` layers get a graph of their own, named by the `digest` of their weights. So the
    fits that have the same ones share it, and a tokenizer too.
    """
    reading = encoder.reading
    windows = reading.windows(int8_sample) if int8_sample else []
    settings = {
        "model_type": reading.family.model_type,
        "reading": reading.name,
        "length": reading.length,
        "recases": reading.recases,
        "special_ids": vars(reading.tokenizer.special),
    }
    tokenizer = store / TOKENIZER_FILE
    lower = None
    if frozen is not None:
        store.shared.mkdir(exist_ok=True)
        lower = store.shared / f"{digest}.onnx"
        tokenizer = store.shared / f"{reading.tokenizer.checksum[:16]}.json"
        settings |= {"frozen": lower.name, "tokenizer": tokenizer.name}
        if not lower.exists():
            save_graph(
                lambda op: EncoderWriter(op, encoder, frozen).write_frozen(), lower, windows, None
            )
    save_graph(lambda op: EncoderWriter(op, encoder, frozen).write(), store / FILE, windows, lower)
    definition = json.loads(reading.tokenizer.definition)
    compact = json.dumps(definition, ensure_ascii=False, separators=(",", ":"))
    tokenizer.write_bytes(compact.encode())
    return settings


def frozen_in_int8(
    encoder: Encoding, frozen: int, sample: Sequence[Window], scratch: pathlib.Path | None
) -> Session:
    """A session that gives the states of the lowest layers."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = pathlib.Path(folder) / FILE
        save_graph(lambda op: EncoderWriter(op, encoder, frozen).write_frozen(), path, sample, None)
        return Session(path)


class _Places(NamedTuple):
    """The positions whose states a layer works out."""

    positions: Value  # [batch, places]
    are_all: bool = False


class EncoderWriter:
    def __init__(self, graph: Graph, encoder: Encoding, frozen: int | None) -> None:
        """The lowest `frozen` layers, if any, have a graph of their own."""
        self.graph = graph
        self.config, self.params, self.reading, self.read_depths = encoder
        self.frozen = frozen
        self._frozen_width = self.config.hidden * (len(self.read_depths) or 1)

    def write_frozen(self) -> None:
        self._start(has_ids=True)
        x = self._layers(self._embeddings(), range(self.frozen or 0), self._all)
        self.graph.output("states", x, "batch", "length", self._frozen_width)

    def write(self) -> None:
        self._start(has_ids=self.frozen is None)
        write = {
            "texts": self._texts,
            "words": self._words,
            "passages": self._words,
            "word_vectors": self._word_vectors,
            "span_pairs": self._span_pairs,
        }
        write[self.reading.name]()

    def _start(self, has_ids: bool) -> None:
        op = self.graph
        if has_ids:
            self._ids = op.input("input_ids", "batch", "length")
        self._real = op.input("attention_mask", "batch", "length")
        shape = op("Shape", self._real)
        self._all = _Places(op("Expand", op("Range", 0, op("Gather", shape, 1), 1), shape), True)

    def _texts(self) -> None:
        op = self.graph
        if self.read_depths or not self.config.has_pooler:
            x = self._mlm_head(self._mean(self._states(self._all), self._real))
        else:
            x = self._states(_Places(op("Slice", self._all.positions, [0], [1], [1])))
            x = op.float_dense(x, self.params["pooler"]["dense"])
            x = self._activate(x, self.reading.family.pooler_activation)
        self._classify(x, 1)

    def _words(self) -> None:
        x = self._states(_Places(self.graph.input("places", "batch", "places")))
        self._classify(self._mlm_head(x), "places")

    def _word_vectors(self) -> None:
        op = self.graph
        x = self._states(self._all)
        first, last = (self._select(x, _Places(edge)) for edge in self._span_edges("places"))
        logits = op.float_dense(self._mlm_head(first), self.params["classifier"])
        vectors = op.float_dense(op("Concat", first, last, axis=2), self.params["word"]["dense"])
        vectors = self._norm(self._activate(vectors), self.params["word"]["norm"])
        width = len(self.params["classifier"]["bias"]) + self.config.hidden
        op.output("logits", op("Concat", logits, vectors, axis=2), "batch", "places", width)

    def _span_pairs(self) -> None:
        op = self.graph
        x = self._states(self._all)
        means = []
        edges = self._span_edges(2)
        at = self._all.positions
        for span in range(2):
            first, last = (op("Gather", edge, [span], axis=1) for edge in edges)
            is_inside = op("And", op("LessOrEqual", first, at), op("LessOrEqual", at, last))
            means.append(self._mean(x, is_inside))
        self._classify(op("Concat", *means, op("Mul", *means), axis=2), 1)

    def _span_edges(self, spans: str | int) -> list[Value]:
        return [self.graph.input(f"{edge}_pieces", "batch", spans) for edge in ("first", "last")]

    def _classify(self, x: Value, places: str | int) -> None:
        op = self.graph
        layer = self.params["classifier"]
        op.output("logits", op.float_dense(x, layer), "batch", places, len(layer["bias"]))

    def _mlm_head(self, x: Value) -> Value:
        """What a model without a pooler has under its classifier."""
        if self.config.has_pooler or self.read_depths:
            return x
        x = self._activate(self.graph.float_dense(x, self.params["mlm"]["dense"]))
        return self._norm(x, self.params["mlm"]["norm"])

    def _states(self, read: _Places) -> Value:
        if self.frozen is None:
            x = self._embeddings()
        else:
            axes = "batch", "length", self._frozen_width
            x = self.graph.input("states", *axes, dtype=TensorProto.FLOAT)
        layers = range(self.frozen or 0, self.config.layers)
        if layers:
            x = self._layers(x, layers, self._all if self.read_depths else read)
        if self.read_depths:
            return self._select(self._readout(x, self.params["readout"]), read)
        is_modern = self.config.type == "modernbert"
        return self._norm(x, self.params["encoder"]["norm"]) if is_modern else x

    def _layers(self, x: Value, indices: range, last: _Places) -> Value:
        """The states that are read after these layers. The last is worked out only at `last`."""
        states = [x]
        for index in indices:
            layer = self.params["encoder"][f"layer_{index}"]
            places = last if index == indices[-1] else self._all
            if self.config.type == "modernbert":
                states.append(self._modern_layer(states[-1], layer, places, index))
            else:
                states.append(self._layer(states[-1], layer, places))
        if not self.read_depths:
            return states[-1]
        return self.graph("Concat", *(states[depth] for depth in self.read_depths), axis=2)

    def _readout(self, x: Value, weights: Weights) -> Value:
        op = self.graph
        scales = weights["standardiser"]
        x = op("Div", op("Sub", x, scales["mean"]), scales["deviation"])
        x = self._activate(op.float_dense(x, weights["narrow"]), "gelu_new")
        # The LSTM skips [CLS], and takes its positions as the first axis.
        rest = op("Transpose", op("Slice", x, [1], [_END], [1]), perm=[1, 0, 2])
        lengths = op("Sub", op("ReduceSum", self._real, [1], keepdims=0), 1)
        lengths = op("Cast", lengths, to=TensorProto.INT32)
        kernels, recurrent, biases = _lstm_weights(weights["lstm"])
        settings = {"direction": "bidirectional", "hidden_size": recurrent.shape[-1]}
        states = op("LSTM", rest, kernels, recurrent, biases, lengths, **settings)
        states = op("Reshape", op("Transpose", states, perm=[2, 0, 1, 3]), [0, 0, -1])
        x = op("Add", x, op("Pad", states, [0, 1, 0, 0, 0, 0]))
        return op.float_dense(x, weights["widen"])

    def _embeddings(self) -> Value:
        op = self.graph
        weights = self.params["encoder"]["embeddings"]
        x = op.look_up(weights["pieces"], self._ids)
        if not self.config.is_rotary:
            segments = op.input("token_type_ids", "batch", "length")
            x = op("Add", x, op.look_up(weights["positions"], self._all.positions))
            x = op("Add", x, op("Gather", weights["segments"], segments))
        x = self._norm(x, weights["norm"])
        return op.float_dense(x, weights["projection"]) if "projection" in weights else x

    def _layer(self, x: Value, layer: Weights, places: _Places) -> Value:
        op = self.graph
        mixed = self._attention(*self._heads(x, layer, places), layer, places)
        x = self._norm(op("Add", self._select(x, places), mixed), layer["attention_norm"])
        inner = self._activate(*op.dense(x, layer["expand"]))
        return self._norm(op("Add", x, *op.dense(inner, layer["contract"])), layer["output_norm"])

    def _modern_layer(self, x: Value, layer: Weights, places: _Places, index: int) -> Value:
        op = self.graph
        local = self.config.local_attention
        base = self.config.rotary_base
        reach = None
        if local and index % local.global_every:
            base = local.rotary_base
            reach = local.window // 2
        context = self._norm(x, layer["attention_norm"]) if index else x
        query, key, value = self._heads(context, layer, places)
        query = self._rotate(query, places, base)
        key = self._rotate(key, self._all, base)
        mixed = self._attention(query, key, value, layer, places, reach)
        x = op("Add", self._select(x, places), mixed)
        normed = self._norm(x, layer["feed_forward_norm"])
        inner, gate = op.dense(normed, layer["expand"], layer["gate"])
        inner = op("Mul", self._activate(inner), gate)
        return op("Add", x, *op.dense(inner, layer["contract"]))

    def _heads(self, x: Value, layer: Weights, places: _Places) -> tuple[Value, Value, Value]:
        (query,) = self.graph.dense(self._select(x, places), layer["query"])
        key, value = self.graph.dense(x, layer["key"], layer["value"])
        return query, key, value

    def _attention(
        self,
        query: Value,
        key: Value,
        value: Value,
        layer: Weights,
        places: _Places,
        reach: int | None = None,
    ) -> Value:
        op = self.graph
        heads = self.config.heads
        queries = op("Unsqueeze", places.positions, [1, 3])
        distances = op("Abs", op("Sub", queries, op("Unsqueeze", self._all.positions, [1, 2])))
        is_near = op("LessOrEqual", distances, _END if reach is None else reach)
        is_real = op("Cast", op("Unsqueeze", self._real, [1, 2]), to=TensorProto.BOOL)
        bias = op("Where", op("And", is_near, is_real), 0.0, -1e9)
        mixed = op("Attention", query, key, value, bias, q_num_heads=heads, kv_num_heads=heads)
        return op.dense(mixed, layer["mix"])[0]

    def _rotate(self, x: Value, places: _Places, base: float) -> Value:
        op = self.graph
        heads = self.config.heads
        half = self.config.hidden // heads // 2
        positions = op("Cast", op("Unsqueeze", places.positions, [2]), to=TensorProto.FLOAT)
        angles = op("Mul", positions, base ** -(np.arange(half) / half))
        return op("RotaryEmbedding", x, op("Cos", angles), op("Sin", angles), num_heads=heads)

    def _select(self, x: Value, places: _Places) -> Value:
        if places.are_all:
            return x
        op = self.graph
        return op("GatherND", x, op("Unsqueeze", places.positions, [2]), batch_dims=1)

    def _mean(self, x: Value, included: Value) -> Value:
        op = self.graph
        weights = op("Cast", op("Unsqueeze", included, [1]), to=TensorProto.FLOAT)
        return op("MatMul", op("Div", weights, op("ReduceSum", weights, [2])), x)

    def _norm(self, x: Value, weights: Weights) -> Value:
        given = (weights[name] for name in ("scale", "bias") if name in weights)
        return self.graph("LayerNormalization", x, *given, epsilon=self.config.norm_epsilon)

    def _activate(self, x: Value, name: str | None = None) -> Value:
        name = name or self.config.activation
        if name.startswith("gelu"):
            return self.graph("Gelu", x, approximate="tanh" if name == "gelu_new" else "none")
        return self.graph(name.capitalize(), x)


def _lstm_weights(weights: Weights) -> list[np.ndarray]:
    """A `BiLSTM`'s, as ONNX takes them: transposed, and with the output gate second."""

    def reordered(array: np.ndarray) -> np.ndarray:
        input_gate, forget_gate, candidate, output_gate = np.split(np.asarray(array).T, 4)
        return np.concatenate([input_gate, output_gate, forget_gate, candidate])

    sides = ("forward", "backward")
    kernels = np.stack([reordered(weights[f"{side}_input"]["kernel"]) for side in sides])
    recurrent = np.stack([reordered(weights[f"{side}_state"]) for side in sides])
    biases = np.stack([reordered(weights[f"{side}_input"]["bias"]) for side in sides])
    return [kernels, recurrent, np.hstack([biases, np.zeros_like(biases)])]
