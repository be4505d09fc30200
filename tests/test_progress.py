import logging
import types

import pytest

from bert_flax import progress
from bert_flax.files import Path
from bert_flax.pretraining import cost, train
from bert_flax.pretraining.config import BertConfig


@pytest.fixture
def clock(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "bert_flax")
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_compiling_does_not_count_towards_the_time_left(clock, caplog):
    with progress.Progress("fit", 1000, "steps") as shown:
        for step in range(1, 101):
            clock.now += 120 if step in (1, 12, 100) else 0.5
            shown.advance()
    assert caplog.messages[0] == "fit: 1 of 1,000 steps"
    assert caplog.messages[-1] == "fit: 100 of 1,000 steps, 07:30 left"


def test_work_that_was_done_earlier_says_nothing_of_the_time_left(clock, caplog):
    with progress.Progress("labels", 10, "shards") as shown:
        shown.skip(7)
        clock.now += 120
        shown.advance()
    assert caplog.messages[-1] == "labels: 8 of 10 shards, 04:00 left"


def test_the_rate_follows_a_lasting_change(clock):
    rate = progress.RecentRate()
    for seconds in [1] * 5000 + [10] * 100:
        clock.now += seconds
        rate.add(1)
    assert rate.seconds_for(6) == 60


def test_pretraining_counts_a_longer_phase_by_its_arithmetic(clock, caplog, tmp_path):
    config = BertConfig(
        phases=[{"length": 128, "steps": 20}, {"length": 512, "steps": 10}],
        optimizer={"warmup_steps": 1},
        log_every=10,
    )
    mesh = types.SimpleNamespace(devices=train.jax.devices(), size=1)
    model = types.SimpleNamespace(vocab_size=100)
    metrics = dict.fromkeys(("loss", "gradient_norm", "tokens", "data_wait_seconds"), 1.0)
    steps = types.SimpleNamespace(config=config, mesh=mesh, model=model)
    with train.Monitor(steps, Path(tmp_path), 0) as watcher:
        watcher.begin(config.schedule()[0])
        for done in range(1, 12):
            clock.now += 600 if done == 1 else 2
            watcher.record(done, dict(metrics))
    short, long = (cost.step_flops(config, 100, phase) for phase in config.schedule())
    assert f", {progress.tqdm.format_interval(20 + 20 * long / short)} to the end" in caplog.text
