"""Fine-tuning an encoder: its first weights, its batches, and the weights that are kept."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from bert_flax.engine.hosts import release_freed_memory
from bert_flax.interop.weights import Pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import PreTraining
from tasks.data.task import Task
from tasks.inference.windows import Window
from tasks.kinds.example import Inputs
from tasks.systems.encoder_network import EncoderNetwork, masked, new_dense
from tasks.systems.fine_tuned import HEADS, FittedBert, without_weights
from tasks.systems.heads import Crf, TargetsAt
from tasks.systems.objective import HeadObjective, merged, place
from tasks.systems.training import FineTuning, Trained, Training, settings_used

log = logging.getLogger(__name__)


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
    best_epoch: bool
    crf: bool
    precision: str


class Mixture(NamedTuple):
    """What a student learns from, in place of the training set."""

    inputs: list[Inputs]
    targets: TargetsAt


def training(options: Options, task: Task, source: Pretrained, mixture: Mixture | None) -> Training:
    """Fine-tuning `source` under the head for the task's kind."""
    if options.dropout is not None:
        update = {"dropout": options.dropout, "attention_dropout": None}
        source = dataclasses.replace(source, config=source.config.model_copy(update=update))
    head = (Crf if options.crf else HEADS[task.kind.problem]).for_task(task)
    model = without_weights(source, head, options.length, options.precision)
    recipe = _recipe(options, task.kind.labels_words)
    collator = model.collator
    freeze_layers = options.freeze_layers

    @functools.lru_cache(maxsize=1)
    def start(seed: int) -> Params:
        params = model.network.select(_initial(source, model.network, seed, options.pretrained))
        return params | head.init(source.config.hidden, seed)

    def read(inputs: Sequence[Inputs]) -> tuple[list[Window], list[int]]:
        if options.truncate:
            return collator.reading.windows(inputs), []
        return collator.reading.covering(inputs)

    windows, counts = read(
        mixture.inputs if mixture else [example.inputs for example in task.train]
    )
    collator.log_unknown_and_long(task.name, windows, counts)
    dev_inputs = [example.inputs for example in task.dev]
    gold = [example.labels for example in task.dev]
    dev, dev_counts = read(dev_inputs) if options.best_epoch else ([], [])

    # Most of a multilingual model is embeddings that the task never reads.
    mask = [collator.reading.tokenizer.special.mask] if options.masking else []
    used = np.unique(np.concatenate([window.ids + mask for window in (*windows, *dev)]))
    network = model.network.clone(vocab_size=len(used))
    objective = HeadObjective(network, head, is_taught=mixture is not None)

    def renumbered(windows: list[Window]) -> list[Window]:
        return [w._replace(ids=np.searchsorted(used, w.ids).tolist()) for w in windows]

    # A training step takes three times a prediction's work, to compile as well as to run.
    items = collator.items(renumbered(windows), recipe.batch_size, recipe.epochs, counts)
    if options.masking:
        items = masked(items, options.masking, int(np.searchsorted(used, mask[0])))

    def trimmed(seed: int) -> Params:
        params = start(seed)
        return _with_pieces(params, _pieces(params)[used])

    def initial(seed: int) -> Params:
        return _split(trimmed(seed), freeze_layers)[0]

    # The frozen weights are pre-trained, and so the same for every seed.
    frozen = None if freeze_layers is None else place(_split(trimmed(0), freeze_layers)[1])

    def score(params: Params) -> float:
        params = merged(params, frozen)
        dev_items = collator.items(renumbered(dev), 32, counts=dev_counts)
        predicted = objective.predict(params, dev_items, dev_inputs)
        score = task.kind.headline(gold, predicted)
        log.info("%s: this epoch scores %.2f on dev", task.name, score)
        return score

    def all_weights(trained: Trained) -> Params:
        """The trained weights, with the frozen layers or the unused embeddings put back."""
        if frozen:
            return merged(trained.params, _split(start(trained.seed), freeze_layers)[1])
        # Weight decay is all that AdamW does to a row without a gradient.
        at_rate = dataclasses.replace(recipe, learning_rate=trained.learning_rate)
        rates = at_rate.rate(np.arange(trained.epoch * len(items.batching)), len(items.batching))
        rates *= recipe.layer_decay ** (model.network.config.layers + 1)
        table = _pieces(start(trained.seed)) * np.float32(np.prod(1 - recipe.weight_decay * rates))
        table[used] = _pieces(trained.params)
        return _with_pieces(trained.params, table)

    def finish(trained: Trained) -> FittedBert:
        release_freed_memory()  # free the optimizer's state before predicting copies the weights
        finished, params = head.finish(all_weights(trained))
        chosen = {"learning_rate": trained.learning_rate}
        chosen |= {"epoch": trained.epoch} if options.best_epoch else {}
        settings = settings_used(recipe, "adamw")
        settings |= {"length": collator.reading.length, "dropout": network.config.dropout}
        return dataclasses.replace(
            model, head=finished, params=params, chosen=chosen, training=settings
        )

    dev_score = score if options.best_epoch else None
    targets = mixture.targets if mixture else None
    return Training(task, objective, items, recipe, initial, dev_score, finish, frozen, targets)


def _recipe(options: Options, labels_words: bool) -> FineTuning:
    return FineTuning(
        epochs=options.epochs,
        batch_size=options.batch_size,
        learning_rate=options.learning_rate[0],
        warmup=options.warmup,
        layer_decay=options.layer_decay,
        # As in the examples of transformers that the paper used.
        weight_decay=0.0 if labels_words else 0.01,
        epsilon=1e-8 if labels_words else 1e-6,
    )


def _split(params: Params, freeze_layers: int | None) -> tuple[Params, Params]:
    """The weights to train, and the frozen ones."""
    if freeze_layers is None:
        return params, {}
    upper = dict(params["encoder"])
    names = (f"layer_{n}" for n in range(freeze_layers))
    lower = {name: upper.pop(name) for name in ("embeddings", *names)}
    return params | {"encoder": upper}, {"encoder": lower}


def _pieces(params: Params) -> np.ndarray:
    return params["encoder"]["embeddings"]["pieces"]


def _with_pieces(params: Params, table: np.ndarray) -> Params:
    embeddings = params["encoder"]["embeddings"] | {"pieces": table}
    return params | {"encoder": params["encoder"] | {"embeddings": embeddings}}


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
