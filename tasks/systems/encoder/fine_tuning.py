"""Fine-tuning an encoder. Only the embeddings of the pieces that the task reads are trained."""

import dataclasses
import logging
from collections.abc import Callable, Sequence

import numpy as np

from bert_flax.engine.allocator import release_freed_memory
from bert_flax.model.blocks import Params
from tasks.datasets.task import Task
from tasks.labels.example import Inputs
from tasks.serving.windows import Window
from tasks.systems.distillation.objective import Distillation, Mixture
from tasks.systems.distillation.trees import TreeMixture
from tasks.systems.encoder.fitted import FittedBert
from tasks.systems.encoder.inputs import masked
from tasks.systems.fitting.objective import HeadObjective, merged, place
from tasks.systems.fitting.recipes import FineTuning, settings_used
from tasks.systems.fitting.trial import Problem, Trained

log = logging.getLogger(__name__)


def fine_tuning(
    model: FittedBert,
    start: Callable[[int], Params],
    task: Task,
    recipe: FineTuning,
    best_epoch: bool,
    freeze_layers: int | None,
    masking: float,
    mixture: Mixture | TreeMixture | None = None,
    truncate: bool = False,
) -> Problem:
    """The `Problem` of fine-tuning `model`, whose initial weights `start` gives for each seed.

    A student learns from its `mixture` in place of the training set.
    """
    collator = model.collator

    def read(inputs: Sequence[Inputs]) -> tuple[list[Window], list[int]]:
        return (collator.windows(inputs), []) if truncate else collator.reading.covering(inputs)

    windows, counts = read(mixture.inputs if mixture else [one.inputs for one in task.train])
    collator.log_unknown_and_long(task.name, windows, counts)
    dev_inputs, gold = [one.inputs for one in task.dev], [one.labels for one in task.dev]
    dev, dev_counts = read(dev_inputs) if best_epoch else ([], [])

    # Most of a multilingual model is embeddings that the task never reads.
    mask = [collator.reading.tokenizer.special.mask] if masking else []
    used = np.unique(np.concatenate([window.ids + mask for window in (*windows, *dev)]))
    network = model.network.clone(vocab_size=len(used))
    objective = (Distillation if mixture else HeadObjective)(network, model.head)

    def renumbered(windows: list[Window]) -> list[Window]:
        return [w._replace(ids=np.searchsorted(used, w.ids).tolist()) for w in windows]

    # A training step takes three times a prediction's work, to compile as well as to run.
    items = collator.items(renumbered(windows), recipe.batch_size, recipe.epochs, counts)
    if masking:
        items = masked(items, masking, int(np.searchsorted(used, mask[0])))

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
        head, params = model.head.finish(all_weights(trained))
        chosen = {"learning_rate": trained.learning_rate}
        chosen |= {"epoch": trained.epoch} if best_epoch else {}
        settings = settings_used(recipe, "adamw")
        settings |= {"length": collator.reading.length, "dropout": network.config.dropout}
        return dataclasses.replace(
            model, head=head, params=params, chosen=chosen, training=settings
        )

    dev_score = score if best_epoch else None
    targets = mixture.targets if mixture else None
    return Problem(task, objective, items, recipe, initial, dev_score, finish, frozen, targets)


def _split(params: Params, freeze_layers: int | None) -> tuple[Params, Params]:
    """The weights to train, and the frozen ones."""
    if freeze_layers is None:
        return params, {}
    upper, names = dict(params["encoder"]), (f"layer_{n}" for n in range(freeze_layers))
    lower = {name: upper.pop(name) for name in ("embeddings", *names)}
    return params | {"encoder": upper}, {"encoder": lower}


def _pieces(params: Params) -> np.ndarray:
    return params["encoder"]["embeddings"]["pieces"]


def _with_pieces(params: Params, table: np.ndarray) -> Params:
    embeddings = params["encoder"]["embeddings"] | {"pieces": table}
    return params | {"encoder": params["encoder"] | {"embeddings": embeddings}}
