"""From a `type: bert` system's settings to its network, head and weights."""

import dataclasses
import functools
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from bert_flax.engine.allocator import release_freed_memory
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.load import Pretrained, load_pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.hardware import choose_compute
from bert_flax.model.pretraining import PreTraining
from tasks.data.task import Task
from tasks.inference import windows
from tasks.inference.windows import Window
from tasks.kinds.example import Inputs
from tasks.systems.blend import WithLinear
from tasks.systems.distillation import (
    Distillation,
    Mixture,
    SoftLabels,
    TreeMixture,
    cut_student,
    student_vocabulary,
)
from tasks.systems.encoder import BertSystem
from tasks.systems.encoder_inputs import Collator, SpanPairCollator, WordVectorCollator, masked
from tasks.systems.encoder_network import (
    EncoderNetwork,
    SpanPairNetwork,
    WordVectorNetwork,
    new_dense,
)
from tasks.systems.fine_tuned import HEAD, HEAD_KEY, FittedBert
from tasks.systems.heads import CRF_HEADS, ENCODER_HEADS, Heads
from tasks.systems.heads.head import Head
from tasks.systems.objective import HeadObjective, merged, place
from tasks.systems.student import best_model
from tasks.systems.system import Workspace, load_fitted
from tasks.systems.training import FineTuning, Problem, Trained, settings_used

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


_NETWORKS: dict[type[windows.Reading], tuple[type[EncoderNetwork], type[Collator]]] = {
    windows.Texts: (EncoderNetwork, Collator),
    windows.Words: (EncoderNetwork, Collator),
    windows.WordVectors: (WordVectorNetwork, WordVectorCollator),
    windows.SpanPairs: (SpanPairNetwork, SpanPairCollator),
}


def check(system: BertSystem, name: str) -> None:
    source = load_pretrained(name, draw=False)
    _check_depth(system, name, source)
    if source.fresh:
        log.info("%s has no %s: newly initialised.", name, " or ".join(source.fresh))


def problem(system: BertSystem, task: Task, run: Workspace) -> Problem:
    source, mixture = _source(system, task, run), _mixture(system, task, run)
    model = _model(system, source, _heads(system)[task.kind.name].for_task(task))
    settings = dict(system.for_task(task, len(mixture.inputs) if mixture else None))
    recipe = FineTuning(
        **{key: settings[key] for key in ("epochs", "batch_size", "warmup", "layer_decay")},
        learning_rate=settings["learning_rate"][0],
        # As in the examples of transformers that the paper used.
        weight_decay=0.0 if task.kind.labels_words else 0.01,
        epsilon=1e-8 if task.kind.labels_words else 1e-6,
    )

    @functools.lru_cache(maxsize=1)
    def start(seed: int) -> Params:
        params = model.network.select(_initial(system, source, model.network, seed))
        return params | model.head.init(source.config.hidden, seed)

    return fine_tuning(
        model,
        start,
        task,
        recipe,
        system.best_epoch,
        system.freeze_layers,
        system.masking,
        mixture,
        system.truncate,
    )


def load(system: BertSystem, folder: Path, run: Workspace) -> FittedBert | WithLinear:
    source = load_pretrained(str(folder))
    head, weights = _saved_head(system, folder, source)
    model = _model(system, source, head)
    params = weights | model.network.select(source.params | weights)
    encoder = dataclasses.replace(model, params=params)
    if system.linear and head.takes_linear:
        return WithLinear.load(encoder, folder, run)
    return encoder


def load_exported(system: BertSystem, folder: Path) -> FittedBert:
    """Load only the part of a fit that transformers loads, without a CRF or a linear model."""
    source = load_pretrained(str(folder))
    model = _model(system, source, _exported_head(folder, source, ENCODER_HEADS))
    return dataclasses.replace(model, params=model.network.select(source.params))


def _saved_head(system: BertSystem, folder: Path, source: Pretrained) -> tuple[Head, Params]:
    """A saved fit's head, and those of its weights that are stored beside the export."""
    if name := _settings(folder).get(HEAD_KEY):
        about, arrays = load_fitted(folder / HEAD)
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in about.items()}
        named = {one.name: one for one in ENCODER_HEADS.values()}
        return named[name](**fields), unflatten_dict(arrays, sep="/")
    head = _exported_head(folder, source, _heads(system))
    names = head.export_names.items()
    return head, {weight: load_fitted(folder / weight)[1][name] for weight, name in names}


def _source(system: BertSystem, task: Task, run: Workspace) -> Pretrained:
    if layers := system.layers:
        name = str(best_model(system.teacher_of(task.name).encoders, task.kind))
        language, corpus = system.teacher_of(task.name).language, run.folder / "corpus"

        def load() -> Pretrained:
            teacher = load_pretrained(name)
            pieces = student_vocabulary(teacher, corpus, task, language, system.vocab_size)
            return cut_student(teacher, layers, system.hidden, pieces)
    else:
        name = system.model or str(run.folder / "export")
        load = functools.partial(load_pretrained, name)
    source = run.once("model", name, load)
    _check_depth(system, "the student" if system.layers else name, source)
    return source


def _mixture(system: BertSystem, task: Task, run: Workspace) -> Mixture | TreeMixture | None:
    if not (system.teacher and (folder := system.teacher_of(task.name).soft_labels)):
        return None
    if task.kind.has_trees:
        return run.once("mixture", task, lambda: TreeMixture.open(folder, task))
    return run.once("mixture", task, lambda: Mixture.of(task, SoftLabels.open(folder, task)))


def _check_depth(system: BertSystem, name: str, source: Pretrained) -> None:
    if (system.freeze_layers or 0) >= (layers := source.config.layers):
        raise UserError(
            f"`freeze_layers` is {system.freeze_layers}, which leaves no layer of {name} to "
            f"train. Give at most {layers - 1}."
        )


def _heads(system: BertSystem) -> Heads:
    return ENCODER_HEADS | CRF_HEADS if system.crf else ENCODER_HEADS


def _initial(system: BertSystem, source: Pretrained, network: EncoderNetwork, seed: int) -> Params:
    """The initial weights. Those that were not pre-trained are drawn from the seed."""
    keys, hidden = jax.random.split(jax.random.key(seed), 3), source.config.hidden
    params = source.params
    if not system.pretrained:
        model = PreTraining(source.config, Compute(), source.vocab_size)
        params = jax.device_get(jax.jit(model.fresh)(keys[0]))
    elif "pooler" in source.fresh:
        params = params | {"pooler": {"dense": new_dense(keys[1], hidden, hidden)}}
    return params | network.new_weights(keys[2])


def _model(system: BertSystem, source: Pretrained, head: Head) -> FittedBert:
    """The network and its tokenizer, still without weights."""
    config, compute = source.config, choose_compute(jax.local_devices()[0], system.precision)
    if system.dropout is not None:
        config = config.model_copy(update={"dropout": system.dropout, "attention_dropout": None})
    family, labels, whole_text = source.family, len(head.labels), not head.labels_words
    network_type, collator_type = _NETWORKS[head.reading]
    network = network_type(
        config, compute, source.vocab_size, labels, whole_text, family.pooler_activation
    )
    tokenizer = source.tokenizer if whole_text else source.tokenizer.for_words()
    reading = head.reading(tokenizer, min(system.length, config.positions), family)
    return FittedBert(network, head, collator_type(config, reading), {})


def _exported_head(folder: Path, source: Pretrained, heads: Heads) -> Head:
    known = {
        (not one.labels_words, one.problem_type): one for one in heads.values() if not one.name
    }
    return known[source.labels_texts, _settings(folder).get("problem_type")](tuple(source.labels))


def _settings(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "config.json").read_bytes())
