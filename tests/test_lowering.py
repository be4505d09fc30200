"""Every recipe's step, lowered for TPUs on simulated devices. It is neither compiled nor run."""

import collections
import re
import types

import jax
import numpy as np
import optax
import pytest
from test_onnx import CONFIGS, random_model

from bert_flax.engine.mesh import make_mesh
from bert_flax.files import Path
from bert_flax.model.hardware import choose_compute
from bert_flax.model.tpus import Tpu
from bert_flax.pretraining.config import PRESETS, BertConfig
from bert_flax.pretraining.objective import Steps
from bert_flax.pretraining.optimizer import muon
from tasks.data.task import Task
from tasks.kinds.example import Example
from tasks.systems import frozen, training
from tasks.systems.encoder import BertSystem
from tasks.systems.system import Workspace

pytestmark = pytest.mark.usefixtures("several_devices")

TPUS = ["v2-8", "v3-8", "v5e-8"]
SHAPE = {"layers": 2, "hidden": 128, "heads": 2}


def pretend(monkeypatch, name):
    """The precision and the kernels are chosen as they would be on that TPU."""
    tpu = Tpu.named(name)
    device = types.SimpleNamespace(platform="tpu", device_kind=tpu.device_kind)

    def on_tpu(_, precision, **options):
        return choose_compute(device, precision, **options)

    monkeypatch.setattr("bert_flax.pretraining.objective.choose_compute", on_tpu)
    monkeypatch.setattr("tasks.systems.fine_tuned.choose_compute", on_tpu)
    return make_mesh(jax.devices()[: tpu.devices])


def for_tpu(traced):
    return traced.lower(lowering_platforms=("tpu",)).as_text()


@pytest.mark.parametrize("recipe", PRESETS)
@pytest.mark.parametrize("tpu", TPUS)
def test_a_recipes_longest_phase_lowers(monkeypatch, tpu, recipe):
    settings = {key: value for key, value in PRESETS[recipe].items() if key != "init"}
    settings["model"] = settings.get("model", {}) | SHAPE
    config = BertConfig(**settings, fused_attention=True)  # a TPU's default
    steps = Steps(config, 400, 0, pretend(monkeypatch, tpu))
    text = for_tpu(steps.trace_update(config.schedule()[-1]))
    assert "bf16" in text and "stablehlo.reduce_scatter" in text
    assert ("tpu_custom_call" in text) == (tpu == "v5e-8" and recipe != "paper")


def test_the_sampled_loss_lowers(monkeypatch):
    config = BertConfig(recipe="fast", model=SHAPE, sampled_pieces=64)
    assert config.scored_pieces(400) == 64
    steps = Steps(config, 400, 0, pretend(monkeypatch, "v3-8"))
    assert "bf16" in for_tpu(steps.trace_update(config.schedule()[0]))


def first_step(monkeypatch, model, run, **settings):
    examples = [Example(("Ane", "da"), ("B-PER", "O"))] * 16
    system = BertSystem(type="bert", model=str(model), crf=True, **settings)
    fit = system.training(Task("toy", "entities", examples, examples, []), Workspace(run))
    lowered, update = [], training._update

    def lower(*arguments):
        lowered.append(for_tpu(update.trace(*arguments)))
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "_update", lower)
    with pytest.raises(KeyboardInterrupt):
        training.Trial(fit, 1e-4, 0, lambda: None).run(training.Loop(10))
    return lowered[0]


@pytest.mark.parametrize("tpu", TPUS)
def test_a_fine_tuning_step_lowers(monkeypatch, trained, tpu):
    pretend(monkeypatch, tpu)
    text = first_step(monkeypatch, trained.output / "export", None)
    assert "bf16" in text and "num_partitions = 8" in text


@pytest.mark.parametrize("kept", [2, 1], ids=["a trained layer", "the recurrent readout"])
@pytest.mark.parametrize("tpu", TPUS)
def test_frozen_layers_and_the_step_above_them_lower(monkeypatch, tmp_path, tpu, kept):
    pretend(monkeypatch, tpu)
    random_model(CONFIGS["bert"], tmp_path)
    lowered, states = [], frozen._states

    def lower(*arguments):
        traced = states.trace(*arguments)
        lowered.append(for_tpu(traced))
        return np.ones(traced.out_info.shape, traced.out_info.dtype)

    monkeypatch.setattr(frozen, "_states", lower)
    step = first_step(monkeypatch, tmp_path, Path(tmp_path), freeze_layers=1, keep_layers=kept)
    for text in (lowered[0], step):
        assert "num_partitions = 8" in text
        assert re.search(r"dot_general.*\(tensor<\S+xbf16>, tensor<\S+xbf16>\)", text)
    # The CRF loops once for its loss and once for its gradient, as each direction of an LSTM does.
    assert step.count("stablehlo.while") == (6 if kept == 1 else 2)


def test_the_papers_step_keeps_its_products_and_collectives(monkeypatch):
    """Each layer adds 24 products and 6 gathers."""
    config = BertConfig(model={"layers": 2})
    steps = Steps(config, 50_000, 0, pretend(monkeypatch, "v3-8"))
    text = for_tpu(steps.trace_update(config.schedule()[0]))
    found = collections.Counter(re.findall(r"stablehlo\.(\w+)", text))
    expected = {"dot_general": 62, "all_gather": 18, "reduce_scatter": 18, "all_reduce": 33}
    expected |= {"all_to_all": 0, "collective_permute": 0, "rng_bit_generator": 7}
    assert {operation: found[operation] for operation in expected} == expected


def test_each_core_does_its_share_of_muon_and_the_result_is_the_same():
    draw, shapes = np.random.default_rng(0), [(64, 64)] * 15 + [(64, 128), (128, 64)] * 4
    gradients = [draw.normal(size=shape).astype(np.float32) for shape in shapes]
    results, flops = [], []
    for mesh in (None, make_mesh(jax.devices())):
        optimizer = muon(mesh)
        state = optimizer.init(gradients)
        update = jax.jit(optimizer.update).lower(gradients, state).compile()
        flops.append(update.cost_analysis()["flops"])
        results.append(jax.device_get(update(gradients, state)))
    assert flops[1] < flops[0] / 5
    assert jax.tree.structure(results[0]) == jax.tree.structure(results[1])  # for checkpoints
    assert optax.tree.allclose(*results, atol=1e-4)
