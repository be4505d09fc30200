import json
import shutil

import pytest
from tensorboardX.proto.event_pb2 import Event
from toy import refusal, show_devices

from bert_flax.errors import UserError
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining import cost, train
from bert_flax.vocab.tokenizer import Tokenizer


def test_one_counter_and_one_schedule_run_through_both_phases(trained):
    rows = trained.rows()
    assert [row["step"] for row in rows] == list(range(1, 21))
    assert [row["length"] for row in rows] == [16] * 18 + [64] * 2
    assert [row["learning_rate"] for row in rows[17:]] == pytest.approx([1.5e-3, 1e-3, 5e-4])
    for row in rows:
        assert row["loss"] == pytest.approx(row["mlm_loss"] + row["nsp_loss"])
        assert row["tokens_per_second"] > 0 and 0 <= row["data_wait_share"] < 1
    assert trained.checkpoints() == [12, 18, 20]


def test_held_out_loss_falls(trained):
    start, middle, end = trained.rows("held_out")
    assert [(row["step"], row["length"]) for row in (start, middle, end)] == [
        (0, 16),
        (18, 16),
        (20, 64),
    ]
    assert start["mlm_loss"] == pytest.approx(5.99, abs=0.05)  # log of 400 pieces
    assert middle["mlm_loss"] < start["mlm_loss"] - 0.3
    assert 0 < middle["mlm_accuracy"] < 100 and 0 < middle["nsp_accuracy"] < 100


def test_tensorboard_has_the_same_losses(trained):
    (path,) = (trained.output / "bert" / "tensorboard").iterdir()
    data, losses = path.read_bytes(), []
    while data:
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        losses += [v.simple_value for v in event.summary.value if v.tag == "train/loss"]
    assert losses == [row["loss"] for row in trained.rows()]


def test_pausing_changes_nothing(prepared, trained, tmp_path):
    project = prepared.copy(tmp_path)
    outcome = project.succeed("run", "--until-step", 7, "--set", "bert.profile_steps=[2, 3]")
    assert "paused at step 7" in outcome.err and "devices: 1 × cpu" in outcome.err
    assert "compiling length 64" not in outcome.err  # that phase may be for a larger TPU
    assert project.states()["bert"] == "partial" and not (project.output / "export").exists()
    assert list(tmp_path.glob("run/bert/tensorboard/plugins/profile/*/*.xplane.pb"))

    project.succeed(
        "run", "bert", "--until-step", 18, "--set", "bert.checkpoint.every_minutes=1e-9"
    )
    assert project.checkpoints() == [16, 17, 18]
    project.succeed("run", "export", "--set", "bert.checkpoint={every_steps: 1, keep: 2}")
    assert project.checkpoints() == [18, 19, 20]
    assert project.losses() == trained.losses()
    assert project.rows("held_out") == trained.rows("held_out")
    assert project.weights() == trained.weights()
    epochs = float(outcome.err.partition("to an epoch, ")[2].split()[0])
    assert 1 < epochs < 18 / 7  # so the first epoch ended between the two restarts


def test_a_cut_checkpoint_is_named_and_the_one_before_is_used(trained, tmp_path):
    project = trained.copy(tmp_path)
    shutil.rmtree(project.output / "export")
    largest = max(
        tmp_path.glob("run/bert/checkpoints/20/params/**/d/*"), key=lambda p: p.stat().st_size
    )
    largest.write_bytes(largest.read_bytes()[:100])
    assert project.states()["bert"] == "damaged"
    outcome = project.succeed("run", "export")
    assert "checkpoints/20 is damaged" in outcome.err and "resuming from step 18" in outcome.err
    assert project.losses() == trained.losses() and project.weights() == trained.weights()


def test_a_checkpoint_resumes_and_is_fine_tuned_on_other_devices(
    trained, several_devices, tmp_path
):
    project = trained.copy(tmp_path)
    for folder in ("export", "bert/checkpoints/20"):
        shutil.rmtree(project.output / folder)
    outcome = project.succeed("run", "bert")
    assert "resuming from step 18" in outcome.err and "devices: 8 × cpu" in outcome.err
    project.succeed("run")
    assert set(project.states().values()) == {"done"}
    with pytest.MonkeyPatch.context() as patch:
        show_devices(patch, 1)
        project.succeed("export", "--output", tmp_path / "again")
    assert (tmp_path / "again/model.safetensors").read_bytes() == project.weights()
    # Not equal, as each device draws its own dropout.
    assert project.rows("held_out")[-1] == pytest.approx(trained.rows("held_out")[-1], rel=0.05)


def test_any_kept_checkpoint_can_be_exported(trained, tmp_path):
    trained.succeed("export", "--output", tmp_path / "newest")
    trained.succeed("export", "--output", tmp_path / "early", "--step", 12)
    assert (tmp_path / "newest/model.safetensors").read_bytes() == trained.weights()
    assert (tmp_path / "early/model.safetensors").read_bytes() != trained.weights()
    assert "for 12 steps" in (tmp_path / "early/README.md").read_text()
    assert "[12, 18, 20]" in trained.refuse("export", "--output", tmp_path / "none", "--step", 13)
    other = ("--output", tmp_path / "none", "--set", "bert.examples=packed")
    assert "with another config: bert.examples was" in trained.refuse("export", *other)
    assert "not empty" in trained.refuse("export", "--output", tmp_path / "early")


def test_a_loss_that_is_not_finite_stops_the_run_before_it_is_saved(prepared, tmp_path):
    project = prepared.copy(tmp_path)
    settings = ["bert.optimizer.learning_rate=1e30", "bert.checkpoint.every_steps=1"]
    message = project.refuse("run", "bert", "--until-step", 9, "--set", *settings)
    assert "not finite at step 3" in message
    assert project.checkpoints() == [1, 2] and len(project.rows()) == 2


def test_a_phase_that_cannot_fit_is_refused_before_step_one(prepared, tmp_path, monkeypatch):
    project = prepared.copy(tmp_path)
    monkeypatch.setattr(cost, "memory_limit", lambda device: 10_000_000)
    message = project.refuse("run", "bert", "--set", "bert.phases.1.batch_size=512")
    assert "bert.phases.1" in message and "accumulate" in message
    assert project.rows() == []


def test_a_new_vocabulary_of_the_same_size_cannot_be_resumed_with(trained, tokenizer, tmp_path):
    project = trained.copy(tmp_path)
    shutil.rmtree(project.output / "bert/checkpoints/20")
    edited = Tokenizer(tokenizer.definition.replace("▁eta", "▁xyz"))
    with pytest.raises(UserError, match="another vocabulary"):
        train.describe(project.output / "bert", ModelConfig(), edited)

    other = ["--set", "vocab.character_coverage=0.99"]
    project.succeed("run", "vocab", "--force", *other)
    assert "made from another vocab" in project.refuse("run", "bert", *other)
    assert project.checkpoints() == [12, 18]


def test_devices_are_checked_before_any_work(project, several_devices):
    assert "multiple of 8" in project.refuse("run", "--set", "bert.batch_size=12")
    assert "`tpu` is required, but JAX found 8 × cpu" in project.refuse(
        "run", "--set", "platform=tpu"
    )
    assert not project.output.exists()


def test_a_newer_format_is_refused(trained, tmp_path):
    project = trained.copy(tmp_path)
    path = project.output / "bert/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    assert "Upgrade bert-flax" in refusal(project.call("export", "--output", tmp_path / "out"))
