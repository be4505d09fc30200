"""An encoder that is read at each word, at two spans or as a whole text, and its batches."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bert_flax.model.blocks import Block, Dense, Ids, Params, initial, select
from bert_flax.model.config import ModelConfig
from bert_flax.model.dropout import Dropout
from bert_flax.model.pretraining import ENCODERS, MaskedLanguageHead, Pooler
from tasks.inference.windows import Reading, Window
from tasks.systems.heads import Logits
from tasks.systems.lstm import BiLSTM, Standardiser
from tasks.systems.objective import Group, HeadBatch, Items, cheapest_packing, keeping_texts_whole

Spans = Int[Array, "rows spans 2"]  # the first and the last position of each

_READOUT_WIDTH = 256
_READOUT_DROPOUT = 0.25


class EncoderNetwork(Block):
    """The layers above the encoder are those of the matching class of transformers."""

    vocab_size: int
    labels: int
    whole_text: bool
    pooler_activation: str = "tanh"
    above: int | None = None  # in training, the frozen layers whose states it takes in place of ids
    read_depths: tuple[int, ...] = ()  # if every layer is frozen, those that a `Readout` reads

    # The smallest shape of `__call__`'s last argument, for tracing.
    fewest_places: ClassVar[tuple[int, ...]] = (1, 1, 1)

    @nn.compact
    def __call__(
        self,
        ids: Ids,
        segments: Ids,
        texts: Ids,
        positions: Ids,
        places: Int[Array, "rows per_row places"],
    ) -> Logits:
        """For each text of each row, the logits at its `places` in that row.

        `texts` numbers a row's texts from 1, and is 0 on padding.
        """
        config = self.config
        rows, per_row, width = places.shape
        wanted = places.reshape(rows, -1)
        if self.whole_text and config.has_pooler and not self.read_depths:
            states = self._states(ids, segments, texts, positions, wanted)
            pooler = Pooler(config, self.compute, self.pooler_activation, name="pooler")
            states = pooler(states.reshape(-1, config.hidden))
        else:
            states = self._states(ids, segments, texts, positions)
            if self.whole_text:  # the mean of each text's states
                is_inside = texts[:, None] == jnp.arange(1, per_row + 1)[:, None]
                shares = is_inside / is_inside.sum(axis=2, keepdims=True).clip(min=1)
                states = jnp.matmul(shares, states, precision="highest")
            states = self._through_mlm_head(states)
        states = Dropout(config.dropout)(states)
        logits = Dense(self.labels, dtype=jnp.float32, name="classifier")(states)
        if not self.whole_text:
            logits = jnp.take_along_axis(logits, wanted[..., None], axis=1)
        return logits.reshape(rows * per_row, width, self.labels)

    @nn.nowrap
    def new_weights(self, key: Array) -> Params:
        """Random values for the weights that no pre-trained model has."""
        return {"classifier": new_dense(key, self.config.hidden, self.labels)}

    @nn.nowrap
    def select(self, params: Params) -> Params:
        """Those of a pre-trained model's weights that this network reads."""
        ids = jnp.zeros((1, 1), jnp.int32)
        places = jnp.zeros(self.fewest_places, jnp.int32)
        shallow = self.clone(  # quick to trace
            config=self.config.model_copy(update={"layers": 1}),
            read_depths=self.read_depths and (1,),
        )
        shapes = jax.eval_shape(shallow.init, jax.random.key(0), *[ids] * 4, places)["params"]
        above = {part: {name: params[part][name] for name in shapes[part]} for part in shapes}
        return above | {"encoder": params["encoder"]}

    @nn.nowrap
    def _states(
        self, ids: Ids, segments: Ids, texts: Ids, positions: Ids, wanted: Ids | None = None
    ) -> Array:
        config = self.config
        encoder = ENCODERS[config.type](
            config, self.compute, self.vocab_size, self.above, self.read_depths, name="encoder"
        )
        if not self.read_depths:
            return encoder(ids, segments, texts, wanted, positions)
        states = encoder(ids, segments, texts, None, positions) if self.above is None else ids
        return Readout(config, self.compute, name="readout")(states, positions > 0)

    @nn.nowrap
    def _through_mlm_head(self, states: Array) -> Array:
        """A model without a pooler has that head under its classifier."""
        if self.config.has_pooler or self.read_depths:
            return states
        return MaskedLanguageHead(self.config, self.compute, name="mlm")(states, None)


class Readout(Block):
    """In place of trained layers: a small BiLSTM over the states of several frozen ones."""

    @nn.compact
    def __call__(self, states: Array, present: Bool[Array, "rows length"]) -> Array:
        """[CLS] is not `present`, so the LSTM starts anew at each text of a row."""
        x = Dropout(_READOUT_DROPOUT)(Standardiser(name="standardiser")(states))
        x = nn.gelu(self.dense("narrow", _READOUT_WIDTH, x).astype(jnp.float32)).swapaxes(0, 1)
        x += BiLSTM(_READOUT_WIDTH // 2, name="lstm")(x, present.T)
        return self.dense("widen", self.config.hidden, Dropout(_READOUT_DROPOUT)(x).swapaxes(0, 1))

    @nn.nowrap
    def new_weights(self, key: Array, sample: Float[np.ndarray, "pieces width"]) -> Params:
        """`sample` holds some states: a few of their features are far larger than the rest."""
        params = jax.jit(self.init)(key, sample[None, :1], np.ones((1, 1), bool))["params"]
        scales = {"mean": sample.mean(axis=0), "deviation": sample.std(axis=0) + 1e-4}
        return jax.device_get(params) | {"standardiser": scales}


def read_depths(layers: int) -> tuple[int, ...]:
    """Up to four depths from the upper half of a frozen encoder, for its `Readout`."""
    return tuple(sorted({round(layers * share) for share in (0.55, 0.75, 0.88, 1)}))


class WordVector(Block):
    """A word's vector, from its first piece, which has its stem, and its last, with its ending."""

    @nn.compact
    def __call__(self, first: Array, last: Array) -> Float[Array, "rows words hidden"]:
        config = self.config
        pieces = Dropout(config.dropout)(jnp.concat([first, last], axis=-1))
        vectors = self.norm("norm", self.activate(self.dense("dense", config.hidden, pieces)))
        # Doubled, since the parser's layers are wide and its data is small.
        return Dropout(min(2 * config.dropout, 0.5))(vectors)


class WordVectorNetwork(EncoderNetwork):
    """For each word, the logits that a tagger in transformers would give, and then its vector."""

    fewest_places: ClassVar[tuple[int, ...]] = (1, 1, 2)

    @nn.compact
    def __call__(self, ids: Ids, segments: Ids, texts: Ids, positions: Ids, spans: Spans) -> Logits:
        config = self.config
        compute = self.compute
        states = self._states(ids, segments, texts, positions)
        first = select(states, spans[..., 0])
        last = select(states, spans[..., 1])
        vectors = WordVector(config, compute, name="word")(first, last)
        first = Dropout(config.dropout)(self._through_mlm_head(first))
        logits = Dense(self.labels, dtype=jnp.float32, name="classifier")(first)
        return jnp.concat([logits, vectors.astype(jnp.float32)], axis=-1)

    @nn.nowrap
    def new_weights(self, key: Array) -> Params:
        keys = jax.random.split(key)
        piece = jnp.zeros((1, 1, self.config.hidden))
        word = jax.jit(WordVector(self.config, self.compute).init)(keys[0], piece, piece)
        return super().new_weights(keys[1]) | {"word": jax.device_get(word["params"])}


class SpanPairNetwork(EncoderNetwork):
    """Each text has two `spans`. Their mean states and the product of these are classified."""

    fewest_places: ClassVar[tuple[int, ...]] = (1, 2, 2)

    @nn.compact
    def __call__(self, ids: Ids, segments: Ids, texts: Ids, positions: Ids, spans: Spans) -> Logits:
        states = self._states(ids, segments, texts, positions).astype(jnp.float32)
        at = jnp.arange(ids.shape[1])
        is_inside = (spans[..., :1] <= at) & (at <= spans[..., 1:])
        shares = is_inside / is_inside.sum(axis=2, keepdims=True)
        means = jnp.matmul(shares, states, precision="highest").reshape(-1, 2, self.config.hidden)
        first = means[:, :1]
        second = means[:, 1:]
        features = Dropout(self.config.dropout)(
            jnp.concat([first, second, first * second], axis=-1)
        )
        return Dense(self.labels, dtype=jnp.float32, name="classifier")(features)

    @nn.nowrap
    def new_weights(self, key: Array) -> Params:
        return {"classifier": new_dense(key, 3 * self.config.hidden, self.labels)}


def new_dense(key: Array, inputs: int, outputs: int) -> Params:
    return {"kernel": initial(key, (inputs, outputs)), "bias": np.zeros(outputs, np.float32)}


def pieces_of(params: Params) -> np.ndarray:
    return params["encoder"]["embeddings"]["pieces"]


def with_pieces(params: Params, table: np.ndarray) -> Params:
    embeddings = params["encoder"]["embeddings"] | {"pieces": table}
    return params | {"encoder": params["encoder"] | {"embeddings": embeddings}}


# From a task's texts or sentences to the arguments of those networks.


class Placed(NamedTuple):
    """A window in a batch."""

    window: Window
    row: int
    slot: int  # how many windows come before it in the row
    start: int  # its first position in the row


@dataclasses.dataclass(frozen=True)
class Collator:
    config: ModelConfig
    reading: Reading

    def items(
        self, windows: list[Window], batch_size: int, passes: int = 1, counts: Sequence[int] = ()
    ) -> Items:
        """`counts` are as `Reading.covering` gives them."""
        lengths = [len(w.ids) for w in windows]
        places = [len(w.places) for w in windows]
        width = 2 ** (max(places) - 1).bit_length()  # a power of two, so few shapes are compiled
        packing = functools.partial(
            cheapest_packing, size=batch_size, config=self.config, passes=passes
        )

        def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
            return (self.batch(windows, group, group.per_row, width) for group in groups[first:])

        return Items(
            keeping_texts_whole(lengths, counts, batch_size, packing), places, collate, counts
        )

    def batch(
        self, windows: list[Window], group: Group, per_row: int = 1, width: int | None = None
    ) -> HeadBatch:
        """The batch for a group of windows, each of which has at most `width` places."""
        ids, segments, texts, positions = np.zeros((4, group.rows, group.length), np.int32)
        placed = []
        for number, item in enumerate(group.items):
            window = windows[item]
            row, slot = divmod(number, per_row)
            start = np.count_nonzero(texts[row])
            counted = np.arange(len(window.ids))
            span = row, start + counted
            ids[span] = window.ids
            texts[span] = slot + 1
            positions[span] = counted
            segments[span] = counted >= window.second
            placed.append(Placed(window, row, slot, int(start)))
        length = self.reading.length
        width = min(width or length, length) if self.reading.labels_words else 1
        places, scored = self._places(placed, group, per_row, width)
        return HeadBatch((ids, segments, texts, positions, places), scored)

    def _places(
        self, placed: list[Placed], group: Group, per_row: int, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions that the network reads, and which of its outputs are not padding."""
        places = np.zeros((group.rows, per_row, min(width, group.length)), np.int32)
        scored = np.zeros(places.shape, bool)
        for window, row, slot, start in placed:
            used = row, slot, slice(len(window.places))
            places[used] = np.add(start, window.places)
            scored[used] = True
        return places, np.concatenate(scored)


class WordVectorCollator(Collator):
    """Keeps all the words of a packed row in one row of output, with a gap after each sentence.

    A row for each sentence would need more padding, which is expensive for a parser.
    """

    def _places(
        self, placed: list[Placed], group: Group, per_row: int, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        spans = np.zeros((group.rows, min(group.length, per_row * (width + 1)), 2), np.int32)
        scored = np.zeros(spans.shape[:2], bool)
        for window, row, slot, start in placed:
            first = np.count_nonzero(scored[row]) + slot
            used = row, slice(first, first + len(window.spans))
            spans[used] = np.add(start, window.spans)
            scored[used] = True
        return spans, scored


class SpanPairCollator(Collator):
    def _places(
        self, placed: list[Placed], group: Group, per_row: int, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        spans = np.zeros((group.rows, per_row, 2, 2), np.int32)
        scored = np.zeros((group.rows, per_row, 1), bool)
        for window, row, slot, start in placed:
            spans[row, slot] = np.add(start, window.spans)
            scored[row, slot] = True
        return spans.reshape(group.rows, -1, 2), np.concatenate(scored)


def masked(items: Items, share: float, mask: int) -> Items:
    """The items with a share of their pieces masked, so that the model must also use context."""

    def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
        for group, batch in zip(groups[first:], items.collate(groups, first), strict=True):
            ids, _, _, positions, _ = batch.inputs
            # Seeding by the group gives new masks in each epoch, and the same masks after resuming.
            draws = np.random.default_rng([*group.items]).random(ids.shape)
            ids[(draws < share) & (positions > 0)] = mask
            yield batch

    return dataclasses.replace(items, collate=collate)
