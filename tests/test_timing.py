"""timing.json, by a clock that the tests move."""

import types

import jax
import pytest

from bert_flax.files import Path
from tasks.layout import ResultFolder
from tasks.pipeline import timing
from tasks.report import results


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timing, "time", clock)
    return clock


@pytest.fixture
def folder(tmp_path):
    return ResultFolder(Path(tmp_path))


def test_the_sittings_of_a_fit_add_up(clock, folder):
    with pytest.raises(KeyboardInterrupt), timing.timing_fit(folder):
        clock.now += 5
        folder.checkpoint.write_text("")
        raise KeyboardInterrupt
    clock.now += 100
    with timing.timing_fit(folder):
        clock.now += 2
    assert results.read_timing(folder).fit_seconds == 7


def test_a_fit_that_was_killed_has_no_time(clock, folder):
    folder.checkpoint.write_text("")
    with timing.timing_fit(folder):
        clock.now += 2
    assert results.read_timing(folder).fit_seconds is None


def test_compiling_does_not_count_against_the_speed(clock, folder):
    def predict(inputs):
        clock.now += 12
        for span in ((50, 58), (52, 54), (57, 60)):
            jax.monitoring.record_event_time_span("/jax/core/compile/jaxpr_trace_duration", *span)
        return []

    timing.timed_predict(types.SimpleNamespace(predict=predict), [("a b c", "d"), ("e f",)], folder)
    assert results.read_timing(folder).words_per_second == 3


def test_jax_still_reports_its_compiling():
    with timing._compilations() as spans:
        jax.jit(lambda x: x + 1)(1)
    assert spans


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version": 1, "fit_seconds": "long"}'])
def test_a_damaged_file_gives_blanks(folder, text):
    folder.timing.write_text(text)
    assert results.read_timing(folder) == (None, None)
