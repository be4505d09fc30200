"""The encoders of `bert_flax.model` under a classifier, as an ONNX graph.

It is written out, and not traced, so that attention, layer norm and GELU are each one operator
and the batch and the length stay free. The tests hold it to the Flax model and to transformers.
"""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from onnx import TensorProto

from tasks.serving.onnx.graph import Graph, Value, Weights
from tasks.serving.readings import Reading, SpanPairs, Texts, Words, WordVectors

if TYPE_CHECKING:
    from bert_flax.model.config import ModelConfig


class _Places(NamedTuple):
    """The positions whose states a layer works out."""

    positions: Value  # [batch, places]
    are_all: bool = False


@dataclasses.dataclass
class EncoderWriter:
    graph: Graph
    config: "ModelConfig"
    pooler_activation: str

    def write(self, params: Weights, reading: Reading) -> None:
        """`params` are those of the network in `tasks.systems.encoder` that has this reading."""
        op = self.graph
        self._ids = op.input("input_ids", "batch", "length")
        self._real = op.input("attention_mask", "batch", "length")
        shape = op("Shape", self._ids)
        self._all = _Places(op("Expand", op("Range", 0, op("Gather", shape, 1), 1), shape), True)
        write = {
            Texts: self._texts,
            Words: self._words,
            WordVectors: self._word_vectors,
            SpanPairs: self._span_pairs,
        }
        write[type(reading)](params)

    def _texts(self, params: Weights) -> None:
        op = self.graph
        if self.config.is_modern:
            x = self._modern_head(self._mean(self._states(params, self._all), self._real), params)
        else:
            x = self._states(params, _Places(op("Slice", self._all.positions, [0], [1], [1])))
            x = self._activate(op.float_dense(x, params["pooler"]["dense"]), self.pooler_activation)
        self._classify(x, params, 1)

    def _words(self, params: Weights) -> None:
        x = self._states(params, _Places(self.graph.input("places", "batch", "places")))
        self._classify(self._modern_head(x, params), params, "places")

    def _word_vectors(self, params: Weights) -> None:
        op, x = self.graph, self._states(params, self._all)
        first, last = (self._select(x, _Places(edge)) for edge in self._span_edges("places"))
        logits = op.float_dense(self._modern_head(first, params), params["classifier"])
        vectors = op.float_dense(op("Concat", first, last, axis=2), params["word"]["dense"])
        vectors = self._norm(self._activate(vectors), params["word"]["norm"])
        width = len(params["classifier"]["bias"]) + self.config.hidden
        op.output("logits", op("Concat", logits, vectors, axis=2), "batch", "places", width)

    def _span_pairs(self, params: Weights) -> None:
        op, x, means = self.graph, self._states(params, self._all), []
        edges, at = self._span_edges(2), self._all.positions
        for span in range(2):
            first, last = (op("Gather", edge, [span], axis=1) for edge in edges)
            is_inside = op("And", op("LessOrEqual", first, at), op("LessOrEqual", at, last))
            means.append(self._mean(x, is_inside))
        self._classify(op("Concat", *means, op("Mul", *means), axis=2), params, 1)

    def _span_edges(self, spans: str | int) -> list[Value]:
        return [self.graph.input(f"{edge}_pieces", "batch", spans) for edge in ("first", "last")]

    def _classify(self, x: Value, params: Weights, places: str | int) -> None:
        op, layer = self.graph, params["classifier"]
        op.output("logits", op.float_dense(x, layer), "batch", places, len(layer["bias"]))

    def _modern_head(self, x: Value, params: Weights) -> Value:
        """What a ModernBERT has under its classifier."""
        if not self.config.is_modern:
            return x
        x = self._activate(self.graph.float_dense(x, params["mlm"]["dense"]))
        return self._norm(x, params["mlm"]["norm"])

    def _states(self, params: Weights, read: _Places) -> Value:
        modern = self.config.is_modern
        encoder = params["encoder"]
        x = self._embeddings(self._ids, encoder["embeddings"])
        for index in range(self.config.layers):
            layer = encoder[f"layer_{index}"]
            places = read if index == self.config.layers - 1 else self._all
            if modern:
                x = self._modern_layer(x, layer, places, index)
            else:
                x = self._layer(x, layer, places)
        return self._norm(x, encoder["norm"]) if modern else x

    def _embeddings(self, ids: Value, weights: Weights) -> Value:
        op = self.graph
        x = op.look_up(weights["pieces"], ids)
        if not self.config.is_modern:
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
        op, local = self.graph, self.config.local_attention
        base, reach = self.config.rotary_base, None
        if local and index % local.global_every:
            base, reach = local.rotary_base, local.window // 2
        context = self._norm(x, layer["attention_norm"]) if index else x
        query, key, value = self._heads(context, layer, places)
        query, key = self._rotate(query, places, base), self._rotate(key, self._all, base)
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
        op, heads = self.graph, self.config.heads
        queries = op("Unsqueeze", places.positions, [1, 3])
        distances = op("Abs", op("Sub", queries, op("Unsqueeze", self._all.positions, [1, 2])))
        is_near = op("LessOrEqual", distances, np.iinfo(np.int32).max if reach is None else reach)
        is_real = op("Cast", op("Unsqueeze", self._real, [1, 2]), to=TensorProto.BOOL)
        bias = op("Where", op("And", is_near, is_real), 0.0, -1e9)
        mixed = op("Attention", query, key, value, bias, q_num_heads=heads, kv_num_heads=heads)
        return op.dense(mixed, layer["mix"])[0]

    def _rotate(self, x: Value, places: _Places, base: float) -> Value:
        op, heads = self.graph, self.config.heads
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
