import collections
import importlib.util
import json
import os
import re
import subprocess

import jax
import jax.numpy as jnp
import pytest
from toy import COMMAND

from bert_flax.engine.mesh import make_mesh
from bert_flax.files import Path
from bert_flax.model.blocks import Compute
from bert_flax.model.hardware import CORES
from bert_flax.pretraining import objective
from bert_flax.pretraining import plan as planning
from bert_flax.pretraining.config import BertConfig
from bert_flax.pretraining.cost import step_flops
from bert_flax.pretraining.estimate import estimate
from bert_flax.pretraining.objective import Steps
from tasks.study.loading import load_study

needs_libtpu = pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="no TPU compiler")


def plan(project, tpu, *settings):
    """In a process of its own, since libtpu cannot be unloaded. The corpus is not needed."""
    (project.folder / "news.jsonl").unlink(missing_ok=True)
    model = "bert.model={hidden: 128, positions: 8192}"
    arguments = [COMMAND, "plan", project.config, "--tpu", tpu, "--json", "--set", model, *settings]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all("plan: compiling" in line for line in done.stderr.splitlines()), done.stderr
    assert not project.output.exists()
    return json.loads(done.stdout)["phases"]


@needs_libtpu
def test_v3_and_a_loops_body_counts_each_time(project):
    once, four = plan(
        project,
        "v3-8",
        "bert.phases.0={length: 127, steps: 10, batch_size: 64}",
        "bert.phases.1={length: 128, steps: 10, batch_size: 256, accumulate: 4}",
    )
    assert once["fits"] and 0 < once["peak_bytes"] < once["memory_bytes"] == int(15.48 * 2**30)
    for key in ("flops", "estimated_cycles", "bytes_accessed"):
        assert 2.5 < four[key] / once[key] < 4.5, key
    assert four["left_out"]["rng-bit-generator"] == 4 * once["left_out"]["rng-bit-generator"]
    assert four["collective_bytes"] == once["collective_bytes"] != {}
    assert once["hours"] == pytest.approx(10 * once["flops"] / (0.4 * 61.5e12) / 3600)


@needs_libtpu
def test_v2_and_a_phase_that_does_not_fit_gets_a_setting_that_does(project):
    large = ["vocab.size=100000", "bert.phases=[{length: 512, steps: 1, batch_size: 2560}]"]
    (phase,) = plan(project, "v2-8", *large)
    assert not phase["fits"] and phase["peak_bytes"] > phase["memory_bytes"]
    (setting,) = phase["remedy"]
    assert setting.startswith("bert.phases.0.accumulate=")
    (lighter,) = plan(project, "v2-8", *large, setting)
    assert lighter["fits"] and lighter["peak_bytes"] < lighter["memory_bytes"]


@needs_libtpu
@pytest.mark.parametrize(("dropout", "fused"), [(0, True), (0.1, False)])
def test_fused_attention_only_where_it_keeps_the_dropout(project, dropout, fused):
    settings = [
        "bert.phases=[{length: 128, steps: 1}]",
        f"bert.model={{layers: 2, dropout: {dropout}}}",
    ]
    (phase,) = plan(project, "v4-8", *settings)
    assert ("Pallas kernel" in phase["left_out"]) == fused


def test_the_fast_recipe_and_a_warm_start_are_planned_at_their_own_shape(
    trained, project, monkeypatch
):
    """With CPUs in the TPU's place, so that it needs no TPU compiler."""
    monkeypatch.setattr(planning, "absent_tpu", lambda _: make_mesh(jax.devices()[:2]))
    monkeypatch.setattr(planning, "CORES", {"cpu": CORES["TPU v3"]})

    def phases(*settings):
        one = "bert.phases=[{length: 16, steps: 4}]"
        outcome = project.succeed("plan", "--tpu", "v3-8", "--json", "--set", one, *settings)
        return json.loads(outcome.out)["phases"]

    init = f"bert.init={{model: {trained.output}, vocabulary: keep, embedding_steps: 3}}"
    first, second = phases(init, "vocab=null", "bert.model=null")
    assert (first["steps"], second["steps"]) == (3, 4) and first["flops"] < second["flops"]
    toy = load_study(Path(project.config)).bert
    assert second["flops"] == step_flops(toy, 400, toy.schedule()[0]) // 2
    (fast,) = phases("bert.model.type=modernbert", "bert.optimizer.type=muon")
    assert fast["fits"] and fast["flops"] != second["flops"]


def test_the_fast_recipes_step_lowers_for_a_tpu_with_its_kernel(monkeypatch):
    monkeypatch.setattr(
        objective, "choose_compute", lambda *_, **__: Compute(jnp.bfloat16, "pallas")
    )
    config = BertConfig(
        model={"type": "modernbert", "layers": 2, "hidden": 128, "heads": 2, "dropout": 0},
        optimizer={"type": "muon"},
        batch_size=8,
    )
    assert "tpu_custom_call" in lowered_for_a_tpu(config, 400, 0)


def lowered_for_a_tpu(config, vocab_size, phase):
    steps = Steps(config, vocab_size, 0, make_mesh(jax.devices()))
    traced = steps.trace_update(config.schedule()[phase])
    return traced.lower(lowering_platforms=("tpu",)).as_text()


def test_the_papers_step_keeps_its_products_and_collectives_on_a_tpu(monkeypatch):
    """The counts are those of the first release. Each layer adds 24 products and 6 gathers."""
    monkeypatch.setattr(objective, "choose_compute", lambda *_, **__: Compute(jnp.bfloat16))
    text = lowered_for_a_tpu(BertConfig(model={"layers": 2}), 50_000, 0)
    found = collections.Counter(re.findall(r"stablehlo\.(\w+)", text))
    expected = {"dot_general": 62, "all_gather": 18, "reduce_scatter": 18, "all_reduce": 33}
    expected |= {"all_to_all": 0, "collective_permute": 0, "rng_bit_generator": 7}
    assert {operation: found[operation] for operation in expected} == expected


def test_an_unknown_tpu(project):
    assert "v3-8" in project.refuse("plan", "--tpu", "v9-8")


def test_flops_agree_with_xlas_count():
    config = BertConfig(model={"layers": 2}, batch_size=2, phases=[{"length": 128, "steps": 1}])
    (phase,) = config.schedule()
    steps = Steps(config, 8000, 0, make_mesh(jax.devices()[:1]))
    counted = steps.lower_update(phase).cost_analysis()["flops"]  # with the optimiser and softmax
    assert 0.95 < step_flops(config, 8000, phase) / counted < 1


def test_bytes_of_nested_loops():
    def nested(x):
        inner = lambda _, x: jax.lax.fori_loop(0, 5, lambda _, x: jnp.sin(x), x)  # noqa: E731
        return jax.lax.fori_loop(0, 3, inner, x)

    program = jax.jit(nested, donate_argnums=0).lower(jnp.ones(1_000_000)).compile().as_text()
    assert estimate(program).bytes_accessed == pytest.approx(3 * 5 * 2 * 4e6, rel=0.01)
