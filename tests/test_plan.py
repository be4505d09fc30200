import importlib.util
import json
import os
import subprocess

import jax
import jax.numpy as jnp
import pytest
from toy import COMMAND, CONFIG

from bert_flax.engine.mesh import make_mesh
from bert_flax.files import Path
from bert_flax.model.tpus import Tpu
from bert_flax.pretraining import plan as planning
from bert_flax.pretraining.config import BertConfig
from bert_flax.pretraining.cost import estimate, step_flops
from bert_flax.pretraining.objective import Steps
from tasks.pipeline.loading import load_study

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


@pytest.mark.usefixtures("several_devices")
def test_the_fast_recipe_and_a_warm_start_are_planned_at_their_own_shape(
    trained, project, monkeypatch
):
    """With CPUs in the TPU's place, so that it needs no TPU compiler."""
    monkeypatch.setattr(planning, "has_compiler", lambda: True)
    monkeypatch.setattr(planning, "absent_tpu", lambda _: make_mesh(jax.devices()[:4]))

    def phases(*settings):
        one = "bert.phases=[{length: 16, steps: 4}]"
        outcome = project.succeed("plan", "--tpu", "v4-8", "--json", "--set", one, *settings)
        return json.loads(outcome.out)["phases"]

    init = f"bert.init={{model: {trained.output}, vocabulary: keep, embedding_steps: 3}}"
    first, second = phases(init, "vocab=null", "bert.model=null")
    assert (first["steps"], second["steps"]) == (3, 4) and first["flops"] < second["flops"]
    toy = load_study(Path(project.config)).bert
    assert second["flops"] == step_flops(toy, 400, toy.schedule()[0]) // 4
    (fast,) = phases("bert.model.type=modernbert", "bert.optimizer.type=muon")
    assert fast["fits"] and fast["flops"] != second["flops"]


def test_an_unknown_tpu(project):
    assert "v3-8" in project.refuse("plan", "--tpu", "v9-8")
    assert "The nearest is v4-16" in project.refuse("plan", "--tpu", "v4-20")


@pytest.mark.parametrize(
    ("name", "devices", "topology"),
    [
        ("v2-8", 8, "v2:2x2"),
        ("v3-32", 32, "v3:4x4"),
        ("v3-64", 64, "v3:4x8"),
        ("v4-8", 4, "v4:2x2x1"),
        ("v4-64", 32, "v4:2x4x4"),
        ("v5p-8", 4, "v5p:2x2x1"),
        ("v5p-1536", 768, "v5p:8x8x12"),
        ("V5LITEPOD-8", 8, "v5e:2x4"),
        ("v6e-1", 1, "v6e:1x1"),
    ],
)
def test_every_real_type_has_its_devices(name, devices, topology):
    assert (Tpu.named(name).devices, Tpu.named(name).topology) == (devices, topology)


def test_without_the_compiler_the_plan_is_arithmetic_and_says_so(project, monkeypatch):
    monkeypatch.setattr(planning, "has_compiler", lambda: False)
    project.config.write_text(CONFIG.partition("vocab:")[0] + "vocab: {}\nbert: {}\n")
    assert "By arithmetic alone" in project.succeed("plan", "--tpu", "v5p-8").out
    found = json.loads(project.succeed("plan", "--tpu", "v3-8", "--json").out)
    gib = [phase["peak_bytes"] / 2**30 for phase in found["phases"]]
    assert not found["compiled"] and gib == pytest.approx([1.52, 6.91], rel=0.1)  # the compiler's
    large = project.succeed("plan", "--tpu", "v2-8", "--set", "bert.batch_size=512").out
    assert "Length 512 fits with --set bert.phases.1.accumulate=" in large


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
