"""Fine-tuning an encoder: its first weights, its batches, and the weights that are kept."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bert_flax.engine.hosts import release_freed_memory
from bert_flax.files import Path
from bert_flax.interop.weights import Pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import ENCODERS, PreTraining
from tasks.data.task import Task
from tasks.inference.windows import Window
from tasks.kinds.context import alone, in_runs, is_running_text
from tasks.kinds.example import Inputs
from tasks.kinds.kind import safe_log
from tasks.kinds.styles import LOWER_CASE
from tasks.layout import RunFolder
from tasks.systems.encoder_network import EncoderNetwork, Readout, masked, new_dense
from tasks.systems.fine_tuned import (
    HEADS,
    FittedBert,
    pieces_of,
    renumbered,
    with_pieces,
    without_weights,
)
from tasks.systems.frozen import FrozenLayers
from tasks.systems.heads import Crf, TargetsAt
from tasks.systems.objective import HeadObjective, Items
from tasks.systems.training import FineTuning, Trained, Training, settings_used

log = logging.getLogger(__name__)

_CLASSIFIER_RATE = 1e-3  # above a middle layer, whose states no pre-trained head has read
# With context, one stretch of sentences in so many is trained on without it, for text that comes
# a sentence at a time.
_ALONE_EVERY = 4
_STRETCH = 8
_DEV_BATCH = 32


class Options(NamedTuple):
    """The keys of a `type: bert` system that training reads, with their defaults filled in."""

    pretrained: bool
    epochs: int
    learning_rate: tuple[float, ...]
    batch_size: int
    length: int
    truncate: bool
    warmup: float
    dropout: float | None
    masking: float
    layer_decay: float
    freeze_layers: int | None
    keep_layers: int | None
    context: bool
    best_epoch: bool
    crf: bool
    precision: str


class Mixture(NamedTuple):
    """What a student learns from, in place of the training set."""

    inputs: list[Inputs]
    targets: TargetsAt


class _Split(NamedTuple):
    """Inputs, as the network reads them."""

    inputs: Sequence[Inputs]
    windows: list[Window]
    counts: list[int]  # as `Reading.covering` gives them


class FineTuner:
    """Fine-tunes `source` under the head for the task's kind."""

    def __init__(
        self, options: Options, task: Task, source: Pretrained, mixture: Mixture | None
    ) -> None:
        if options.dropout is not None:
            update = {"dropout": options.dropout, "attention_dropout": None}
            source = dataclasses.replace(source, config=source.config.model_copy(update=update))
        self._options = options
        self._task = task
        self._source = source
        self._mixture = mixture
        self._head = (Crf if options.crf else HEADS[task.kind.problem]).for_task(task)
        self._starts: dict[int, Params] = {}  # only the latest seed's

        inputs = mixture.inputs if mixture else [example.inputs for example in task.train]
        self._has_context = options.context and is_running_text(inputs)
        if options.context and not self._has_context:
            log.info("%s: its sentences are not in running order, so none gets context", task.name)
        self._model = without_weights(
            source,
            self._head,
            options.length,
            options.precision,
            has_readout=options.freeze_layers == source.config.layers,
        ).with_context(self._has_context, recases=LOWER_CASE in task.styles)
        self._train = self._read(_partly_alone(inputs) if self._has_context else inputs)
        dev = [example.inputs for example in task.dev]
        self._dev = self._read(dev if options.best_epoch or self._has_context else [])
        self._dev_alone = self._read(alone(dev) if self._has_context else [])

        # Most of a multilingual model is embeddings that the task never reads.
        self._mask = [source.tokenizer.special.mask] if options.masking else []
        self._used = np.unique(np.concatenate([w.ids + self._mask for w in self._windows]))
        network = self._model.network.clone(vocab_size=len(self._used), above=options.freeze_layers)
        self._objective = HeadObjective(network, self._head, is_taught=mixture is not None)
        self._frozen = None if options.freeze_layers is None else self._frozen_layers()

    def training(self, run_folder: Path) -> Training:
        collator = self._model.collator
        collator.log_unknown_and_long(self._task.name, self._train.windows, self._train.counts)
        # Masked pieces differ in every epoch, and embeddings are no slower to look up than to read.
        if self._frozen and self._options.freeze_layers and not self._mask:
            self._frozen.keep(
                renumbered(self._windows, self._used), collator, RunFolder(run_folder).frozen
            )
        return Training(
            self._task,
            self._objective,
            self._training_items,
            self._recipe,
            self._initial,
            self._score if self._options.best_epoch else None,
            self._finish,
            self._mixture.targets if self._mixture else None,
        )

    # Batches

    def _read(self, inputs: Sequence[Inputs]) -> _Split:
        reading = self._model.reading
        rows, _ = reading.rows(inputs)
        if self._options.truncate:
            return _Split(inputs, reading.windows(rows), [])
        return _Split(inputs, *reading.covering(rows))

    @property
    def _windows(self) -> list[Window]:
        return self._train.windows + self._dev.windows + self._dev_alone.windows

    @functools.cached_property
    def _training_items(self) -> Items:
        train = self._train
        size = self._options.batch_size
        if self._has_context:  # it counts sentences, of which a window has several
            size = max(1, round(size * len(train.windows) / len(train.inputs)))
        windows = renumbered(train.windows, self._used)
        items = self._model.collator.items(windows, size, self._options.epochs, train.counts)
        if self._mask:
            mask = int(np.searchsorted(self._used, self._mask[0]))
            items = masked(items, self._options.masking, mask)
        return self._frozen.under(items) if self._frozen else items

    def _dev_items(self, dev: _Split) -> Items:
        windows = renumbered(dev.windows, self._used)
        items = self._model.collator.items(windows, _DEV_BATCH, counts=dev.counts)
        return self._frozen.under(items) if self._frozen else items

    # Weights

    def _frozen_layers(self) -> FrozenLayers:
        network = self._model.network
        depths = network.read_depths or (self._options.freeze_layers or 0,)
        encoder = ENCODERS[network.config.type](network.config, network.compute, 0, depths=depths)
        return FrozenLayers(encoder, self._lower_weights(self._source.params), self._used)

    def _lower_weights(self, params: Params) -> Params:
        layers = (f"layer_{n}" for n in range(self._options.freeze_layers or 0))
        return {name: params["encoder"][name] for name in ("embeddings", *layers)}

    def _start(self, seed: int) -> Params:
        if seed not in self._starts:
            self._starts = {seed: self._first_weights(seed)}
        return self._starts[seed]

    def _first_weights(self, seed: int) -> Params:
        network = self._model.network
        params = _initial(self._source, network, seed, self._options.pretrained)
        if self._frozen and network.read_depths:
            readout = Readout(network.config, network.compute)
            params["readout"] = readout.new_weights(jax.random.key(seed), self._sample_states())
        return network.select(params) | self._head.init(self._source.config.hidden, seed)

    def _sample_states(self) -> np.ndarray:
        items = self._training_items
        groups = list(items.batching.by_length())
        batches = items.collate(groups[:: -(-len(groups) // 8)], 0)
        states = [batch.inputs[0][batch.inputs[3] > 0] for batch in batches]
        return np.concatenate(states).astype(np.float32)

    def _initial(self, seed: int) -> Params:
        """The weights to train."""
        params = self._start(seed)
        if not self._frozen:
            return with_pieces(params, pieces_of(params)[self._used])
        lower = self._lower_weights(params)
        upper = {name: layer for name, layer in params["encoder"].items() if name not in lower}
        return params | {"encoder": upper}

    def _all_weights(self, trained: Trained) -> Params:
        """The trained weights, with the frozen layers or the unused embeddings put back."""
        start = self._start(trained.seed)
        if self._frozen:
            encoder = self._lower_weights(start) | trained.params["encoder"]
            return trained.params | {"encoder": encoder}
        # Weight decay is all that AdamW does to a row without a gradient.
        recipe = dataclasses.replace(self._recipe, learning_rate=trained.learning_rate)
        steps_in_epoch = len(self._training_items.batching)
        rates = recipe.rate(np.arange(trained.epoch * steps_in_epoch), steps_in_epoch)
        rates *= recipe.layer_decay ** (self._source.config.layers + 1)
        table = pieces_of(start) * np.float32(np.prod(1 - recipe.weight_decay * rates))
        table[self._used] = pieces_of(trained.params)
        return with_pieces(trained.params, table)

    # Training, and what dev decides

    @property
    def _recipe(self) -> FineTuning:
        options = self._options
        labels_words = self._task.kind.labels_words
        return FineTuning(
            epochs=options.epochs,
            batch_size=options.batch_size,
            learning_rate=options.learning_rate[0],
            warmup=options.warmup,
            layer_decay=options.layer_decay,
            classifier_rate=_CLASSIFIER_RATE if options.keep_layers else None,
            # As in the examples of transformers that the paper used.
            weight_decay=0.0 if labels_words else 0.01,
            epsilon=1e-8 if labels_words else 1e-6,
        )

    def _score(self, params: Params) -> float:
        task = self._task
        predicted = self._objective.predict(params, self._dev_items(self._dev), self._dev.inputs)
        score = task.kind.headline([example.labels for example in task.dev], predicted)
        log.info("%s: this epoch scores %.2f on dev", task.name, score)
        return score

    def _context_helps(self, params: Params) -> bool:
        """By the likelihood of dev's labels, which is steadier than its score."""
        known = self._head.label_ids
        gold = np.array(
            [known.get(tag, -1) for example in self._task.dev for tag in example.labels]
        )

        def likelihood(dev: _Split) -> float:
            predictions = self._objective.decode(params, self._dev_items(dev), dev.inputs)
            rows = np.concatenate([prediction.probabilities for prediction in predictions])
            return safe_log(rows[gold >= 0, gold[gold >= 0]]).sum()

        return bool(likelihood(self._dev) > likelihood(self._dev_alone))

    def _finish(self, trained: Trained) -> FittedBert:
        release_freed_memory()  # free the optimizer's state before predicting copies the weights
        model = self._model
        chosen: dict[str, Any] = {"learning_rate": trained.learning_rate}
        if self._options.best_epoch:
            chosen["epoch"] = trained.epoch
        if self._options.context:
            model = model.with_context(self._has_context and self._context_helps(trained.params))
            chosen["context"] = model.reads_context
        head, params = self._head.finish(self._all_weights(trained))
        settings = settings_used(self._recipe, "adamw")
        settings |= {"length": model.reading.length, "dropout": model.network.config.dropout}
        return dataclasses.replace(
            model, head=head, params=params, chosen=chosen, training=settings, remembers=True
        )


def _partly_alone(inputs: Sequence[Inputs]) -> list[Inputs]:
    stretches = (inputs[start : start + _STRETCH] for start in range(0, len(inputs), _STRETCH))
    sentences: list[Inputs] = []
    for number, stretch in enumerate(stretches, 1):
        sentences += stretch if number % _ALONE_EVERY else alone(stretch)
    return in_runs(sentences)


def _initial(source: Pretrained, network: EncoderNetwork, seed: int, pretrained: bool) -> Params:
    """The initial weights. Those that were not pre-trained are drawn from the seed."""
    keys = jax.random.split(jax.random.key(seed), 3)
    params = source.params
    if not pretrained:
        model = PreTraining(source.config, Compute(), source.vocab_size)
        params = jax.device_get(jax.jit(model.fresh)(keys[0]))
    elif "pooler" in source.fresh:
        hidden = source.config.hidden
        params = params | {"pooler": {"dense": new_dense(keys[1], hidden, hidden)}}
    return params | network.new_weights(keys[2])
