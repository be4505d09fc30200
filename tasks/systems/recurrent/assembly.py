"""From a recurrent system's settings to its network, head and word vectors."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from bert_flax import files
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from tasks.datasets.task import Task
from tasks.heads import RECURRENT_HEADS
from tasks.kinds import Kind, kind_named
from tasks.labels.example import Inputs
from tasks.systems.fitting.batching import Group
from tasks.systems.fitting.objective import HeadBatch, HeadObjective
from tasks.systems.fitting.recipes import AdamAnnealing, Annealing, settings_used
from tasks.systems.fitting.trial import Problem, Trained
from tasks.systems.recurrent.fitted import FittedRecurrent, Reader
from tasks.systems.recurrent.networks import Classifier, Tagger
from tasks.systems.recurrent.system import RecurrentSystem
from tasks.systems.recurrent.tables import Memory
from tasks.systems.saving import load_fitted
from tasks.systems.system import Workspace


def problem(system: RecurrentSystem, task: Task, run: Workspace) -> Problem:
    reader = run.once("task", (system, task), lambda: _reader(system, task.kind, run))

    def windows_of(inputs: Sequence[Inputs]) -> tuple[Sequence[Inputs], list[int]]:
        return (inputs, []) if system.truncate else reader.covering(inputs)

    windows, counts = windows_of([example.inputs for example in task.train])
    table = reader.table(tuple(windows))
    objective, defaults = _objective(system, task.kind, task.labels), system.defaults(task.kind)
    epochs, size = system.epochs or defaults["epochs"], system.batch_size or defaults["batch_size"]
    rates = system.learning_rate or defaults["learning_rate"]
    annealing = AdamAnnealing if system.optimizer == "adam" else Annealing
    recipe = annealing(epochs, size, rates[0], system.patience)
    model = FittedRecurrent(reader, objective, {}, table.memory)

    def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
        read = functools.partial(table.read, memory=Memory())  # empty at each epoch
        # On resuming, rebuild the memory from the batches already done.
        for group in groups[:first]:
            for sentence in group.items:
                read(sentence)
        return (reader.batch(group, read, table.width) for group in groups[first:])

    def initial(seed: int) -> Params:
        params = _random_weights(objective.network, table.width, jax.random.key(seed))
        if "standardiser" in params:
            params["standardiser"] = table.moments
        return params | objective.head.init()

    def score(params: Params) -> float:
        return task.kind.headline(gold, objective.predict(params, dev, dev_inputs))

    def finish(trained: Trained) -> FittedRecurrent:
        chosen = {"epoch": trained.epoch, "learning_rate": trained.learning_rate}
        used = settings_used(recipe, system.optimizer)
        return dataclasses.replace(model, params=trained.params, chosen=chosen, training=used)

    dev_inputs, gold = zip(*task.dev, strict=True)
    dev = model.items_in_order(*windows_of(dev_inputs), size, passes=epochs // 3 + 1)
    items = model.items(table, counts, collate, size, passes=epochs)
    return Problem(task, objective, items, recipe, initial, score, finish)


def load(system: RecurrentSystem, folder: Path, run: Workspace) -> FittedRecurrent:
    about, arrays = load_fitted(folder)
    kind = kind_named(about["kind"])
    memory = Memory(zip(about["memory"], arrays.pop("memory"), strict=True))
    params = unflatten_dict(arrays, sep="/")
    reader, objective = _reader(system, kind, run), _objective(system, kind, about["labels"])
    return FittedRecurrent(reader, objective, params, memory, about["chosen"])


def _objective(system: RecurrentSystem, kind: Kind, labels: list[str]) -> HeadObjective:
    hidden = system.hidden or system.defaults(kind)["hidden"]
    network: Tagger | Classifier
    if kind.labels_words:
        network = Tagger(hidden, len(labels))
    else:
        network = Classifier(hidden, len(labels), system.pooling, system.standardise)
    return HeadObjective(network, RECURRENT_HEADS[kind.name](tuple(labels)), sums_losses=True)


def _reader(system: RecurrentSystem, kind: Kind, run: Workspace) -> Reader:
    parts = run.once("model", system, lambda: system.embedders(run.folder))
    if not kind.labels_words:  # the paper pools for tagging only
        parts = [part._replace(pooled=False) for part in parts]
    return Reader(kind, parts, system.length, files.temporary_folder(run.folder))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _random_weights(network: Tagger | Classifier, width: int, key: jax.Array) -> Params:
    return network.init(key, np.zeros((1, 1, width), np.float32), np.ones((1, 1), bool))["params"]
