"""`plan` and `run` count the disk before they fill it."""

import json
import shutil
import types

import pytest

from bert_flax.files import Path
from tasks.pipeline.loading import load_study
from tasks.pipeline.stages import all_stages
from tasks.planning.plan import check_disk


@pytest.fixture
def disk(monkeypatch):
    usage = types.SimpleNamespace(total=10**12, free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    return usage


def size_of(*folders):
    paths = (path for folder in folders for path in folder.rglob("*"))
    return sum(path.stat().st_size for path in paths if path.is_file())


def test_a_run_whose_models_cannot_fit_is_refused_before_any_work(project, disk):
    disk.free = 2 * 10**9
    base = "bert.model={layers: 12, hidden: 768, heads: 12}"
    said = project.refuse("run", "--set", base, "seeds=5")
    assert "need at least 2.4 GB" in said and "only 2.0 GB free" in said
    assert not project.output.exists()


def test_a_run_that_just_fits_is_not_refused(trained, project, disk):
    disk.free = 2 * len(trained.weights())  # for a checkpoint's weights, and the export
    study = load_study(Path(project.config), ["systems=null"])
    check_disk(study, all_stages(study), until=None)


def test_only_what_this_command_will_write_counts(trained, project, disk):
    finished = load_study(Path(trained.config), ["systems=null"])
    check_disk(finished, all_stages(finished), until=None)
    disk.free = 100_000
    study = load_study(Path(project.config), ["seeds=100"])
    check_disk(study, all_stages(study), until=5)
    assert "need at least" in project.refuse("run", "--set", "seeds=100")


def test_a_model_that_the_run_has_yet_to_write_is_no_obstacle(project, disk):
    disk.free = 10**9
    study = load_study(Path(project.config), [f"systems.bert.model={project.output}/export"])
    check_disk(study, all_stages(study), until=None)


def test_a_disk_that_gives_no_figures_is_not_taken_for_full(project, disk):
    disk.total = 0
    study = load_study(Path(project.config))
    check_disk(study, all_stages(study), until=None)


@pytest.mark.usefixtures("offline_laptop")
def test_plan_estimates_the_disk_and_warns_if_it_is_too_small(trained, project, disk):
    outcome = project.succeed("plan", "--json")
    assert "has only 0.0 MB free" in outcome.err
    planned = {stage["stage"]: stage["disk_bytes"] for stage in json.loads(outcome.out)["stages"]}
    run = trained.folder / "run"
    assert planned["corpus"] == pytest.approx(size_of(run / "corpus"), rel=0.3)
    assert planned["export"] == pytest.approx(len(trained.weights()), rel=0.3)
    spare = planned["bert"] / (3 * planned["export"]) - len(trained.checkpoints())
    assert spare == 1  # the first phase's last checkpoint happens to be among the newest
    disk.free = 10**9
    assert "has only" not in project.succeed("plan").err
