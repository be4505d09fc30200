"""`plan` for this machine. `benchmarks/budget.py` measures how right its times are."""

import dataclasses
import json
import math
from typing import Literal

import pytest
from toy import LAPTOP, SAMPLE, command

from bert_flax.files import Path
from tasks.config import SYSTEMS
from tasks.pipeline.loading import load_study
from tasks.pipeline.stages import all_stages
from tasks.planning import machine
from tasks.planning.costs import START
from tasks.systems.facts import Work
from tasks.systems.majority import MajoritySystem

pytestmark = pytest.mark.usefixtures("offline_laptop")


def planned(config, *settings):
    outcome = command("plan", config, "--json", *(("--set", *settings) if settings else ()))
    assert outcome.status == 0, outcome.err
    plan = json.loads(outcome.out)
    return plan, {stage["stage"]: stage for stage in plan["stages"]}


def test_every_stage_and_system_has_a_time_and_a_size():
    config, more = SAMPLE / "quickstart.yaml", "systems.pieces={type: bpemb}"
    plan, stages = planned(config, more)
    names = [stage.name for stage in all_stages(load_study(Path(config), [more]))]
    assert list(stages) == [START, *names]
    assert all(stage["peak_bytes"] > 0 and stage["seconds"] >= 0 for stage in stages.values())
    assert 3600 * plan["hours"] == pytest.approx(sum(s["seconds"] for s in stages.values()))


def test_a_teachers_and_its_students_time_follow_the_words(project):
    student = "systems.small={{type: bert, teacher: bert, layers: 1, epochs: 3, teacher_words: {}}}"
    few, many = (planned(project.config, student.format(words))[1] for words in (500, 5000))
    for stage in ("soft-labels/bert/ner/{}", "results/small/ner/seed-0"):
        assert 0 < few[stage.format(500)]["seconds"] < many[stage.format(5000)]["seconds"]


def test_a_new_system_is_priced_by_the_work_that_it_states(project, monkeypatch):
    class Slow(MajoritySystem):
        type: Literal["slow"]
        rate: float

        def work(self, kind, sections):
            return Work(rate=self.rate, is_search=True)

    def seconds(rate, seed):
        settings = f"systems.new={{type: slow, rate: {rate}}}", "seeds=2"
        return planned(project.config, *settings)[1][f"results/new/ner/seed-{seed}"]["seconds"]

    monkeypatch.setitem(SYSTEMS, "slow", Slow)
    first = seconds(0.1, seed=0)
    assert seconds(0.2, seed=0) == pytest.approx(2 * first, rel=0.01)
    assert 0 < seconds(0.1, seed=1) < first / 2


def test_the_time_follows_the_steps_and_the_machine(project, monkeypatch):
    def seconds(steps):
        settings = f"bert.phases.0.steps={steps}", "bert.checkpoint.every_steps=1000000"
        return planned(project.config, *settings, "bert.model.hidden=256")[1]["bert"]["seconds"]

    short = seconds(50_000)
    assert seconds(100_000) == pytest.approx(2 * short, rel=0.02)
    slow = dataclasses.replace(LAPTOP, given=LAPTOP.given._replace(flop=3 * LAPTOP.given.flop))
    monkeypatch.setattr(machine, "this_machine", lambda: slow)
    assert 2.5 * short < seconds(50_000) < 3 * short


def test_what_is_done_is_left_out_and_nothing_is_written(prepared):
    before = prepared.snapshot()
    plan, stages = planned(prepared.config)
    assert stages["corpus"]["done"] and stages["vocab"]["done"] and not stages["bert"]["done"]
    left = sum(stage["seconds"] for stage in stages.values() if not stage["done"])
    assert 3600 * plan["hours"] == pytest.approx(left)
    rows = [row.split() for row in prepared.succeed("plan", "--set", "seeds=3").out.splitlines()]
    assert ["vocab", "done"] in [row[:2] for row in rows]
    assert "results/bert/ner/seed-0..2" in [row[0] for row in rows]
    assert prepared.snapshot() == before


def test_it_warns_of_a_model_that_is_too_large(project):
    assert "memory" not in project.succeed("plan").err
    large = "bert.model={layers: 48, hidden: 4096, heads: 32}"
    assert "may not fit" in project.succeed("plan", "--set", large).err


def test_a_real_timing_gives_a_time_for_each_stage(project, monkeypatch):
    monkeypatch.undo()
    typical = machine._typical_seconds
    monkeypatch.setattr(machine, "_typical_seconds", lambda work, *_: typical(work, 0))
    monkeypatch.setattr(machine, "_weight_seconds", lambda: 4e-9)  # eight copies of 100 MB
    _, stages = planned(project.config, "bert.phases=[{length: 16, steps: 20}]")
    assert all(0 <= stage["seconds"] < math.inf for stage in stages.values())
    assert stages["bert"]["seconds"] > 0


@pytest.mark.parametrize(
    ("wall", "cpu", "threads", "seconds"),
    [(10, 18, 1.5, 10), (40, 18, 1.5, 12), (40, 10, 1, 10), (40, 1, 0, 40)],
)
def test_other_programs_do_not_count(monkeypatch, wall, cpu, threads, seconds):
    class Clocks:
        perf_counter, process_time = iter((0, wall)).__next__, iter((0, cpu)).__next__

    monkeypatch.setattr(machine, "time", Clocks)
    assert machine.Stopwatch(threads).seconds == seconds
