"""From a `type: bert` system's settings to its network, head and weights."""

import dataclasses
import functools
import json
import logging
from typing import Any

import jax
from flax.traverse_util import unflatten_dict

from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.load import Pretrained, load_pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.hardware import choose_compute
from bert_flax.model.pretraining import PreTraining
from tasks.datasets.task import Task
from tasks.heads import CRF_HEADS, ENCODER_HEADS, Heads
from tasks.heads.head import Head
from tasks.serving import readings
from tasks.systems.distillation.objective import Mixture
from tasks.systems.distillation.soft_labels import SoftLabels
from tasks.systems.distillation.student import cut_student, student_vocabulary
from tasks.systems.distillation.teacher import best_model
from tasks.systems.distillation.trees import TreeMixture
from tasks.systems.encoder.fine_tuning import fine_tuning
from tasks.systems.encoder.fitted import HEAD, HEAD_KEY, FittedBert
from tasks.systems.encoder.inputs import Collator, SpanPairCollator, WordVectorCollator
from tasks.systems.encoder.network import (
    EncoderNetwork,
    SpanPairNetwork,
    WordVectorNetwork,
    new_dense,
)
from tasks.systems.encoder.system import BertSystem
from tasks.systems.encoder.with_linear import WithLinear
from tasks.systems.fitting.recipes import FineTuning
from tasks.systems.fitting.trial import Problem
from tasks.systems.saving import load_fitted
from tasks.systems.system import Workspace

log = logging.getLogger(__name__)

_NETWORKS: dict[type[readings.Reading], tuple[type[EncoderNetwork], type[Collator]]] = {
    readings.Texts: (EncoderNetwork, Collator),
    readings.Words: (EncoderNetwork, Collator),
    readings.WordVectors: (WordVectorNetwork, WordVectorCollator),
    readings.SpanPairs: (SpanPairNetwork, SpanPairCollator),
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
