"""Fine-tuning an encoder: its first weights, its batches, and the weights that are kept."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from bert_flax.engine.hosts import release_freed_memory
from bert_flax.files import Path
from bert_flax.interop.weights import Pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import PreTraining
from bert_flax.pretraining.config import rate_for_width
from tasks.data.task import Task
from tasks.inference.windows import Texts, Window
from tasks.kinds.context import alone, in_runs, is_running_text
from tasks.kinds.example import Inputs
from tasks.kinds.kind import safe_log
from tasks.kinds.styles import LOWER_CASE
from tasks.layout import RunFolder
from tasks.systems.encoder_network import Readout, masked, new_dense, pieces_of, with_pieces
from tasks.systems.encoder_settings import EncoderSettings
from tasks.systems.fine_tuned import HEADS, FittedBert, renumbered, without_weights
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
    """Fine-tunes `source` under the head for the task's kind. `settings` are resolved for that."""

    def __init__(
        self, settings: EncoderSettings, task: Task, source: Pretrained, mixture: Mixture | None
    ) -> None:
        if settings.dropout is not None:
            update = {"dropout": settings.dropout, "attention_dropout": None}
            source = dataclasses.replace(source, config=source.config.model_copy(update=update))
        self._settings = settings
        self._task = task
        self._source = source
        self._mixture = mixture
        head_type = Crf if settings.has_crf(task.kind) else HEADS[task.kind.problem]
        self._head = head_type.for_task(task)
        self._starts: dict[int, Params] = {}  # only the latest seed's
        self._chooses_epoch = settings.best_epoch and not task.cross_fits

        inputs = mixture.inputs if mixture else [example.inputs for example in task.train]
        self._recipe = _recipe(settings, task, len(inputs), source.config.hidden)
        self._has_context = settings.has_context(task.kind) and is_running_text(inputs)
        if settings.has_context(task.kind) and not self._has_context:
            log.info("%s: its sentences are not in running order, so none gets context", task.name)
        self._model = without_weights(
            source,
            self._head,
            settings.length,
            settings.precision,
            has_readout=settings.freeze_layers == source.config.layers,
        ).with_context(self._has_context, recases=LOWER_CASE in task.styles)
        self._train = self._read(_partly_alone(inputs) if self._has_context else inputs)
        dev = [example.inputs for example in task.dev]
        self._dev = self._read(dev if self._chooses_epoch or self._has_context else [])
        self._dev_alone = self._read(alone(dev) if self._has_context else [])

        # Most of a multilingual model is embeddings that the task never reads.
        self._mask = [source.tokenizer.special.mask] if settings.masking else []
        self._windows = self._train.windows + self._dev.windows + self._dev_alone.windows
        self._used = np.unique(np.concatenate([w.ids + self._mask for w in self._windows]))
        network = self._model.network
        layers = settings.freeze_layers
        self._frozen = None
        if layers is not None:
            self._frozen = FrozenLayers(
                self._model, source.params, layers, self._used, settings.precision
            )
        network = network.clone(vocab_size=len(self._used), above=layers)
        self._objective = HeadObjective(network, self._head, is_taught=mixture is not None)

    def training(self, run_folder: Path) -> Training:
        pieces = sum(len(window.ids) - 2 for window in self._train.windows)
        unk = self._source.tokenizer.special.unk
        share = sum(window.ids.count(unk) for window in self._train.windows) / max(pieces, 1)
        log.info("%s: %.2f%% of the training pieces are unknown", self._task.name, 100 * share)
        # Masked pieces differ in every epoch, and embeddings are no slower to look up than to read.
        if self._frozen and self._settings.freeze_layers and not self._mask:
            windows = renumbered(self._windows, self._used)
            self._frozen.keep(windows, RunFolder(run_folder).frozen)
        return Training(
            self._task,
            self._objective,
            self._training_items,
            self._recipe,
            self._initial,
            self._dev_items(self._dev) if self._chooses_epoch else None,
            self._finish,
            self._mixture.targets if self._mixture else None,
        )

    # Batches

    def _read(self, inputs: Sequence[Inputs]) -> _Split:
        reading = self._model.reading
        rows, _ = reading.rows(inputs)
        if self._settings.truncate:
            return _Split(inputs, reading.windows(rows), [])
        return _Split(inputs, *reading.covering(rows))

    @functools.cached_property
    def _training_items(self) -> Items:
        train = self._train
        size = self._recipe.batch_size
        if self._has_context:  # it counts sentences, of which a window has several
            size = max(1, round(size * len(train.windows) / len(train.inputs)))
        windows = renumbered(train.windows, self._used)
        items = self._model.collator.items(windows, size, self._recipe.epochs, train.counts)
        if self._mask:
            mask = int(np.searchsorted(self._used, self._mask[0]))
            items = masked(items, self._settings.masking, mask)
        return self._frozen.under(items) if self._frozen else items

    def _dev_items(self, dev: _Split) -> Items:
        windows = renumbered(dev.windows, self._used)
        items = self._model.collator.items(windows, _DEV_BATCH, counts=dev.counts)
        return self._frozen.under(items) if self._frozen else items

    # Weights

    def _start(self, seed: int) -> Params:
        if seed not in self._starts:
            self._starts = {seed: self._first_weights(seed)}
        return self._starts[seed]

    def _first_weights(self, seed: int) -> Params:
        """Those that were not pre-trained are drawn from the seed."""
        network = self._model.network
        source = self._source
        keys = jax.random.split(jax.random.key(seed), 3)
        params = source.params
        if not self._settings.pretrained:
            model = PreTraining(source.config, Compute(), source.vocab_size)
            params = jax.device_get(model.fresh(keys[0]))
        elif "pooler" in source.fresh:
            hidden = source.config.hidden
            params = params | {"pooler": {"dense": new_dense(keys[1], hidden, hidden)}}
        params = params | network.new_weights(keys[2])
        reads_cls = source.config.has_pooler and self._head.reading is Texts
        if network.read_depths:
            readout = Readout(network.config, network.compute)
            params["readout"] = readout.new_weights(jax.random.key(seed), self._sample_states())
        elif reads_cls and source.is_shortened:
            params["encoder"] = _attending_evenly(params["encoder"], source.config.layers - 1)
        return network.select(params) | self._head.init(source.config.hidden, seed)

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
        lower = self._frozen.weights
        upper = {name: layer for name, layer in params["encoder"].items() if name not in lower}
        return params | {"encoder": upper}

    def _all_weights(self, trained: Trained) -> Params:
        """The trained weights, with the frozen layers or the unused embeddings put back."""
        if self._frozen:
            return trained.params | {"encoder": self._frozen.weights | trained.params["encoder"]}
        # Weight decay is all that AdamW does to a row without a gradient.
        recipe = dataclasses.replace(self._recipe, learning_rate=trained.learning_rate)
        steps_in_epoch = len(self._training_items.batching)
        rates = recipe.rate(np.arange(trained.epoch * steps_in_epoch), steps_in_epoch)
        rates *= recipe.layer_decay ** (self._source.config.layers + 1)
        decay = np.float32(np.prod(1 - recipe.weight_decay * rates))
        table = pieces_of(self._start(trained.seed)) * decay
        table[self._used] = pieces_of(trained.params)
        return with_pieces(trained.params, table)

    # What dev decides

    def _answering(self, model: FittedBert, trained: Trained, dev: _Split) -> FittedBert:
        """A copy that knows its answers on dev, for which no frozen layer has to run again."""
        model = dataclasses.replace(model, remembers=True)
        if dev.windows:
            _, params = self._head.finish(trained.params)
            model.remember(dev.windows, self._objective.logits(params, self._dev_items(dev)))
        return model

    def _score_and_likelihood(self, model: FittedBert) -> np.ndarray:
        known = self._head.label_ids
        inputs, tags = zip(*self._task.dev, strict=True)
        answers = model.decode(inputs)
        score = self._task.kind.headline(tags, [answer.labels for answer in answers])
        gold = np.array([known.get(tag, -1) for tag in itertools.chain(*tags)])
        rows = np.concatenate([answer.probabilities for answer in answers])
        return np.array([score, safe_log(rows[gold >= 0, gold[gold >= 0]]).sum()])

    def _finish(self, trained: Trained) -> FittedBert:
        release_freed_memory()  # free the optimizer's state before predicting copies the weights
        head, params = self._head.finish(self._all_weights(trained))
        details: dict[str, Any] = {"learning_rate": trained.learning_rate}
        if self._chooses_epoch:
            details["epoch"] = trained.epoch
        whole = dataclasses.replace(self._model, head=head, params=params, details=details)
        model = self._answering(whole, trained, self._dev)
        if self._has_context:
            without = self._answering(whole.with_context(False), trained, self._dev_alone)
            # On a small dev set, either measure alone may miss what context gives.
            if all(self._score_and_likelihood(without) >= self._score_and_likelihood(model)):
                model = without
        if self._settings.has_context(self._task.kind):
            details["context"] = model.reads_context
        settings = settings_used(self._recipe)
        settings |= {"length": model.reading.length, "dropout": model.network.config.dropout}
        if self._frozen and self._frozen.is_int8:
            settings["frozen_precision"] = "int8"
        details["training"] = settings
        return model


def _recipe(settings: EncoderSettings, task: Task, items: int, width: int) -> FineTuning:
    assert settings.batch_size and settings.warmup is not None
    rates = settings.learning_rate or (rate_for_width(cast(float, settings.base_rate), width),)
    return FineTuning(
        epochs=settings.epochs_for(items),
        batch_size=settings.batch_size,
        learning_rate=rates[0],
        warmup=settings.warmup,
        layer_decay=settings.layer_decay,
        classifier_rate=_CLASSIFIER_RATE if settings.keep_layers else None,
        # As in the examples of transformers that the paper used.
        weight_decay=0.0 if task.kind.labels_words else 0.01,
        epsilon=1e-8 if task.kind.labels_words else 1e-6,
    )


def _attending_evenly(encoder: Params, index: int) -> Params:
    """With one layer's queries at zero, so that [CLS] starts with the mean of its text.

    In a middle layer it has gathered little of the text, and would be slow to learn to.
    """
    name = f"layer_{index}"
    query = jax.tree.map(np.zeros_like, encoder[name]["query"])
    return encoder | {name: encoder[name] | {"query": query}}


def _partly_alone(inputs: Sequence[Inputs]) -> list[Inputs]:
    stretches = (inputs[start : start + _STRETCH] for start in range(0, len(inputs), _STRETCH))
    sentences: list[Inputs] = []
    for number, stretch in enumerate(stretches, 1):
        sentences += stretch if number % _ALONE_EVERY else alone(stretch)
    return in_runs(sentences)
