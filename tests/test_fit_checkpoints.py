import json
import os
import signal

import numpy as np
import pytest
from test_recurrent import Toy, examples, tagged

from bert_flax import files
from bert_flax.engine import snapshot
from bert_flax.errors import Interrupted, UserError
from bert_flax.files import Path
from tasks.data.task import Task
from tasks.kinds import KINDS
from tasks.systems.encoder import BertSystem
from tasks.systems.neural import saved_progress
from tasks.systems.system import Workspace
from tasks.systems.training import Trial

TASK = Task("toy", KINDS["entities"], examples(tagged, 24, 0), examples(tagged, 12, 1), [])
SYSTEMS = {
    "encoder": lambda **more: BertSystem(
        type="bert", epochs=3, length=48, crf=True, best_epoch=True, **more
    ),
    "recurrent": lambda **more: Toy(hidden=4, epochs=30, batch_size=8, patience=0, **more),
}


@pytest.fixture(scope="module")
def workspace(trained):
    return Workspace(trained.output)


def signal_after(monkeypatch, steps, number=signal.SIGTERM):
    """Signal this process after every so many updates. Returns the rate of each update so far."""
    update, rates = Trial.update, []

    def counted(self, batch, done):
        rates.append(self._recipe.rate(done, self._steps_in_epoch, self.scores))
        if len(rates) % steps == 0:
            os.kill(os.getpid(), number)
        return update(self, batch, done)

    monkeypatch.setattr(Trial, "update", counted)
    return rates


def saved(fitted, folder):
    fitted.save(Path(folder))
    details = fitted.describe([("Ane",)])
    return details, [path.read_bytes() for path in files.files_under(Path(folder))]


@pytest.mark.parametrize(("name", "seed"), [("encoder", 0), ("recurrent", 0), ("recurrent", 1)])
def test_a_search_that_is_stopped_again_and_again_ends_with_the_same_bytes(
    workspace, tmp_path, monkeypatch, name, seed
):
    system, path = SYSTEMS[name](learning_rate=[1e-4, 0.05, 1e-3]), Path(tmp_path / "fit.npz")
    with monkeypatch.context() as patch:
        rates = signal_after(patch, 10**9)
        expected = saved(system.fit(TASK, seed, workspace, path), tmp_path / "whole")
    assert not path.exists()  # none was due
    assert expected[0]["learning_rate"] == 0.05
    assert name == "encoder" or 0.05 / 4 in rates  # there have been plateaus

    resumed_rates, fitted, stops = signal_after(monkeypatch, 4), None, 0  # an epoch has 3 steps
    while not fitted:
        try:
            fitted = system.fit(TASK, seed, workspace, path)
        except Interrupted:
            stops += 1
    assert stops == len(rates) // 4 and resumed_rates == rates  # no step was done twice
    assert saved(fitted, tmp_path / "resumed") == expected


def test_a_checkpoint_is_saved_when_it_is_due_and_removed_if_the_fit_diverges(workspace, tmp_path):
    path, often = Path(tmp_path / "fit.npz"), {"every_minutes": 1e-9}
    SYSTEMS["encoder"](checkpoint=often).fit(TASK, 0, workspace, path)
    assert saved_progress(path) == "step 9 of 9, at rate 5e-05"
    with pytest.raises(UserError, match="Lower this system's `learning_rate`"):
        system = SYSTEMS["encoder"](checkpoint=often, learning_rate=1e30)
        system.fit(TASK, 0, workspace, path)
    assert not path.exists()


def test_any_damage_to_a_checkpoint_is_noticed_or_harmless(tmp_path):
    path, trees = Path(tmp_path / "fit.npz"), {"state": {"a": np.arange(9.0), "b": np.int32(3)}}
    snapshot.save(path, {"progress": "step 1"}, trees | {"best": None})
    whole, noticed = path.read_bytes(), 0
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert saved_progress(path) in (None, "step 1")
            try:
                np.testing.assert_equal(snapshot.read_trees(path, trees), trees)
            except files.Damaged:
                noticed += 1
    assert noticed > len(whole)


def test_a_stopped_fit_is_partial_and_a_finished_one_leaves_no_checkpoint(
    trained, tmp_path, monkeypatch
):
    def results(project):
        folder = project.output / "results/bert/ner/seed-0"
        paths = (path for path in files.files_under(folder) if path.name != "timing.json")
        return {files.relative(path, folder): path.read_bytes() for path in paths}

    whole, stopped = trained.copy(tmp_path / "whole"), trained.copy(tmp_path / "stopped")
    whole.succeed("run", "evaluate")
    with monkeypatch.context() as patch:
        signal_after(patch, 5, signal.SIGINT)
        assert stopped.call("run", "evaluate").status == 130
    status = stopped.succeed("status", "--set", "systems.bert.checkpoint.every_minutes=1").out
    assert "partial" in status and "step 5 of" in status
    assert "stale" in stopped.refuse("run", "evaluate", "--set", "systems.bert.epochs=2")

    copies = [stopped.copy(tmp_path / name) for name in ("cut", "changed")]
    cut, changed = (one.output / "results/bert/ner/seed-0/checkpoint.npz" for one in copies)
    content = bytearray(cut.read_bytes())
    cut.write_bytes(content[:1000])
    content[content.rindex(b"\x93NUMPY") + 130] ^= 1
    changed.write_bytes(content)
    assert "partial" not in copies[0].succeed("status").out
    copies[0].succeed("run", "evaluate")
    assert "is damaged. The fit starts again" in copies[1].succeed("run", "evaluate").err

    assert "resuming from its checkpoint (step 5" in stopped.succeed("run", "evaluate").err
    assert "checkpoint.npz" not in results(whole)
    assert json.loads(results(whole)["stage.json"])["outputs"]
    for project in (stopped, *copies):
        assert results(project) == results(whole)
    assert json.loads(next(stopped.folder.rglob("timing.json")).read_text())["fit_seconds"] > 0
