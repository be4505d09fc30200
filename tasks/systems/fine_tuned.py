"""A fine-tuned encoder: predicting with it, saving and opening it, and quantising it."""

import collections
import dataclasses
import hashlib
import json
import logging
import pathlib
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_flax.engine.hosts import release_freed_memory
from bert_flax.files import Path
from bert_flax.interop.weights import Pretrained, export_model, load_pretrained
from bert_flax.model.blocks import Params
from bert_flax.model.hardware import choose_compute
from classic_embeddings.words import words
from tasks.data.task import Task
from tasks.inference import bundle
from tasks.inference.model import CannotBundle, Labeller, Model, Store
from tasks.inference.windows import (
    Encoder,
    Passages,
    Reading,
    SpanPairs,
    Texts,
    Window,
    Words,
    WordVectors,
)
from tasks.kinds import Problem
from tasks.kinds.example import Inputs, without_marks
from tasks.systems.encoder_network import (
    Collator,
    EncoderNetwork,
    SpanPairCollator,
    SpanPairNetwork,
    WordVectorCollator,
    WordVectorNetwork,
    pieces_of,
    read_depths,
    with_pieces,
)
from tasks.systems.facts import gains_from_int8
from tasks.systems.heads import (
    Crf,
    Head,
    Sigmoids,
    SpanPairSoftmax,
    SquaredError,
    TextSoftmax,
    WordSoftmax,
)
from tasks.systems.objective import HeadObjective
from tasks.systems.parser import Parser
from tasks.systems.system import Fitted, load_fitted, save_fitted

log = logging.getLogger(__name__)

HEADS: dict[Problem, type[Head]] = {
    Problem.CLASS: TextSoftmax,
    Problem.SPAN_PAIR: SpanPairSoftmax,
    Problem.CLASSES: Sigmoids,
    Problem.NUMBER: SquaredError,
    Problem.TAGS: WordSoftmax,
    Problem.TREE: Parser,
}
_NETWORKS: dict[type[Reading], tuple[type[EncoderNetwork], type[Collator]]] = {
    Texts: (EncoderNetwork, Collator),
    Words: (EncoderNetwork, Collator),
    WordVectors: (WordVectorNetwork, WordVectorCollator),
    SpanPairs: (SpanPairNetwork, SpanPairCollator),
}

HEAD = "head"  # the subfolder for the layers that transformers has no place for
CRF = "crf"  # the subfolder for a CRF's transitions, and their name among the weights
HEAD_KEY = "bert_flax_head"  # the key in config.json that names the head in `HEAD`
CONTEXT_KEY = "bert_flax_context"  # there too, if neighbouring sentences share a row
RECASES_KEY = "bert_flax_recases"  # and if text that is all in one case gets its usual case back
READOUT = "readout"  # the subfolder for all that lies above an encoder whose layers are all frozen

_FEW_PIECES = 2**15  # always as many, so that a new call compiles nothing
_MOST_LOSS = 1.0  # points on dev, where a few items can move the score by half a point
# The frozen weights of the fits that are open, by their digest and their path.
_FROZEN: weakref.WeakValueDictionary[tuple[str, Any], np.ndarray] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class FittedBert(Fitted, Encoder):
    network: EncoderNetwork
    head: Head
    collator: Collator
    params: Params
    details: dict[str, Any] = dataclasses.field(default_factory=dict)  # `save` leaves these out
    batch_size: int = 32  # in prediction
    frozen: int | None = None  # how many layers other fits may share with it
    digest: str = ""  # of those
    # A new fit keeps its answers, since scores, calibration and blends all ask for dev's.
    remembers: bool = False
    _answers: dict[bytes, list[np.ndarray]] = dataclasses.field(default_factory=dict, init=False)

    def export(self) -> Model:
        return Model([self], self.head.decoder(self.params))

    @property
    def reading(self) -> Reading:
        return self.collator.reading

    @property
    def encoder_width(self) -> int:
        return self.network.config.hidden

    def with_context(self, is_wanted: bool, **others: Any) -> Self:
        """`others` are further fields of its `Reading`."""
        reading_type = Passages if is_wanted else self.head.reading
        reading = reading_type(**vars(self.reading) | others)
        return dataclasses.replace(
            self, collator=dataclasses.replace(self.collator, reading=reading)
        )

    def sharing(self, layers: int) -> Self:
        """A copy whose frozen layers are in memory once, however many seeds a blend opens."""
        weights = frozen_weights(self.params, layers)
        digest = frozen_digest(self.network, weights)
        shared = jax.tree.map_with_path(
            lambda path, weight: _FROZEN.setdefault((digest, path), weight), weights
        )
        params = self.params | {"encoder": self.params["encoder"] | shared}
        return dataclasses.replace(self, params=params, frozen=layers, digest=digest)

    def run(self, windows: list[Window]) -> list[np.ndarray]:
        if not self.remembers:
            return self._run(windows)
        key = _key(windows)
        if key not in self._answers:
            self._answers[key] = self._run(windows)
        return self._answers[key]

    def remember(self, windows: list[Window], logits: list[np.ndarray]) -> None:
        self._answers[_key(windows)] = logits

    def _run(self, windows: list[Window]) -> list[np.ndarray]:
        network = self.network
        params = self.params
        # Each call copies its weights, and most of a multilingual model's are unread embeddings.
        used = np.unique(np.concatenate([window.ids for window in windows]))
        if len(used) <= _FEW_PIECES < network.vocab_size // 2:
            network = network.clone(vocab_size=_FEW_PIECES)
            params = with_pieces(params, pieces_of(params)[np.resize(used, _FEW_PIECES)])
            windows = renumbered(windows, used)
        items = self.collator.items(windows, self.batch_size)
        return HeadObjective(network, self.head).logits(params, items)

    def write(self, store: Store, int8_sample: Sequence[Inputs] | None) -> dict[str, Any]:
        bundle.require("onnx", "onnxruntime")
        from tasks.inference.onnx_writer import Encoding, write_encoder

        network = self.network
        encoder = Encoding(network.config, self.params, self.reading, network.read_depths)
        frozen = self.frozen if store.shares else None
        return write_encoder(store, encoder, int8_sample, frozen, self.digest)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        tokenizer = self.reading.tokenizer
        texts = (text for item in inputs for text in without_marks(item))
        running = [word for text in texts for word in words(text)] or [""]
        encoded = tokenizer.for_words().encode_words(running)
        known = sum(tokenizer.special.unk not in ids for ids in encoded)
        long = collections.Counter(w for w in running if 11 <= len(w) <= 20 and w.isalpha())
        examples = (encoded[running.index(word)] for word, _ in long.most_common(3))
        return {
            **self.details,
            "coverage": {"pieces": 100 * known / len(running)},
            "pieces_per_word": sum(map(len, encoded)) / len(running),
            "example": " · ".join(" ".join(tokenizer.pieces(ids)) for ids in examples),
        }

    def save(self, folder: Path) -> None:
        head = self.head
        params = dict(self.params)
        fields = {field.name: getattr(head, field.name) for field in dataclasses.fields(head)}
        settings: dict[str, Any] = {CONTEXT_KEY: True} if self.reads_context else {}
        if self.reading.recases:
            settings[RECASES_KEY] = True
        architecture = head.architecture
        if self.network.read_depths:
            architecture = None
            settings[HEAD_KEY] = READOUT
            layers = {layer: params.pop(layer) for layer in self.params if layer != "encoder"}
            fields["type"] = type(head).__name__
            save_fitted(folder / READOUT, fields, flatten_dict(layers, sep="/"))
        elif head.name:
            settings[HEAD_KEY] = head.name
            layers = {layer: params.pop(layer) for layer in head.unexported}
            save_fitted(folder / HEAD, fields, flatten_dict(layers, sep="/"))
        if CRF in params:
            save_fitted(folder / CRF, {}, {"transitions": params.pop(CRF)})
        export_model(
            self.network.config,
            params,
            self.reading.tokenizer,
            folder,
            architecture,
            head.labels,
            self.reading.family,
            self.reading.length,
            head.problem_type,
            settings,
        )


def _key(windows: list[Window]) -> bytes:
    return hashlib.sha256(repr(windows).encode()).digest()


def frozen_weights(params: Params, layers: int) -> Params:
    names = ("embeddings", *(f"layer_{n}" for n in range(layers)))
    return {name: params["encoder"][name] for name in names}


def frozen_digest(network: EncoderNetwork, weights: Params, *precision: object) -> str:
    """The same for all fits whose frozen layers give the same states."""
    shape = network.config.model_dump(exclude={"layers", "dropout", "attention_dropout"})
    digest = hashlib.sha256(repr((shape, network.read_depths, precision)).encode())
    for weight in jax.tree.leaves(weights):
        digest.update(weight.ravel(order="K"))
    return digest.hexdigest()[:16]


def renumbered(windows: Sequence[Window], used: np.ndarray) -> list[Window]:
    """The windows for a table of embeddings that has only the `used` pieces, in order."""
    return [window._replace(ids=np.searchsorted(used, window.ids).tolist()) for window in windows]


def without_weights(
    source: Pretrained, head: Head, length: int, precision: str, has_readout: bool = False
) -> FittedBert:
    """The network and its tokenizer, still without weights."""
    config = source.config
    network_type, collator_type = _NETWORKS[head.reading]
    network = network_type(
        config,
        choose_compute(jax.local_devices()[0], precision),
        source.vocab_size,
        labels=len(head.labels),
        whole_text=not head.labels_words,
        pooler_activation=source.family.pooler_activation,
        read_depths=read_depths(config.layers) if has_readout else (),
    )
    tokenizer = source.tokenizer.for_words() if head.labels_words else source.tokenizer
    reading = head.reading(tokenizer, min(length, config.positions), source.family)
    return FittedBert(network, head, collator_type(config, reading), {})


def load(folder: Path, precision: str, *, only_export: bool = False) -> FittedBert:
    """Open a fit from its folder alone. `only_export` is the part that transformers loads."""
    release_freed_memory()  # a fit that has just ended leaves a gigabyte
    source = load_pretrained(str(folder))
    settings = json.loads((folder / "config.json").read_bytes())
    length = json.loads((folder / "tokenizer_config.json").read_bytes())["model_max_length"]
    if only_export:
        settings = {"problem_type": settings.get("problem_type")}
    weights: Params = {}
    if HEAD_KEY in settings:
        head, weights = _unexported_head(folder, settings[HEAD_KEY])
    elif (folder / CRF).exists() and not only_export:
        head = Crf(tuple(source.labels))
        weights = {CRF: load_fitted(folder / CRF)[1]["transitions"]}
    else:
        heads = (head for head in HEADS.values() if not head.name)
        known = {(not head.labels_words, head.problem_type): head for head in heads}
        head = known[source.labels_texts, settings.get("problem_type")](tuple(source.labels))
    model = without_weights(source, head, length, precision, READOUT in weights)
    model = model.with_context(CONTEXT_KEY in settings, recases=RECASES_KEY in settings)
    params = weights | model.network.select(source.params | weights)
    return dataclasses.replace(model, params=params)


def _unexported_head(folder: Path, name: str) -> tuple[Head, Params]:
    about, arrays = load_fitted(folder / (READOUT if name == READOUT else HEAD))
    heads: list[type[Head]] = [*HEADS.values(), Crf]
    types = {key: head for head in heads for key in (head.name, head.__name__)}
    head_type = types[about.pop("type", name)]
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in about.items()}
    return head_type(**fields), unflatten_dict(arrays, sep="/")


def in_int8(teacher: Fitted, task: Task) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(pathlib.Path(folder))
        bundle.write_model(teacher.export(), store, bundle.int8_sample(task.train))
        return bundle.read_model(store)


def fastest_form(teacher: Fitted, task: Task) -> Labeller:
    """The teacher in int8, where that is possible and costs next to nothing on dev."""
    if not gains_from_int8(teacher.export().encoder_width, jax.default_backend()):
        return teacher
    try:
        quantised = in_int8(teacher, task)
    except CannotBundle:  # a blend with such a member
        return teacher
    inputs, gold = zip(*task.dev, strict=True)
    before = task.kind.headline(gold, teacher.predict(inputs))
    after = task.kind.headline(gold, [answer.labels for answer in quantised.decode(inputs)])
    is_good = after >= before - _MOST_LOSS
    message = "%s: the teacher scores %.2f on dev, and %.2f in int8, so it labels %s int8"
    log.info(message, task.name, before, after, "in" if is_good else "without")
    return quantised if is_good else teacher
