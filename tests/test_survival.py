import random
import resource
import shutil
import signal
import time

import pytest
from toy import wait_until


@pytest.mark.slow
def test_sigkill_at_any_moment_changes_nothing(prepared, tmp_path, request):
    """`pytest --kills 20` is the long version."""
    kills, rng = request.config.getoption("--kills"), random.Random(0)
    boundary, total = 30 * (kills // 2 + 1), 30 * (kills + 1)
    settings = [
        *["export", "--set", "bert.checkpoint.every_steps=10", "bert.held_out.every_steps=25"],
        *[f"bert.phases.0.steps={boundary}", f"bert.phases.1.steps={total - boundary}"],
    ]
    unbroken, broken = prepared.copy(tmp_path / "unbroken"), prepared.copy(tmp_path / "broken")
    assert unbroken.finish(*settings, devices=2).status == 0

    def saving(step):
        return any((tmp_path / "broken/run/bert/checkpoints").glob(f"{step}.*tmp*"))

    during_a_save = 0
    for number in range(1, kills + 1):
        process, step = broken.start(*settings, devices=2), 30 * number
        if step == boundary or number % 3 == 0:
            wait_until(lambda step=step: saving(step), process)
            time.sleep(rng.uniform(0, 0.02))
        else:
            step -= rng.randrange(10)
            wait_until(lambda step=step: len(broken.rows()) >= step, process)
            time.sleep(rng.uniform(0, 0.1))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        during_a_save += saving("*")

    assert during_a_save and broken.finish(*settings, devices=2).status == 0
    assert broken.weights() == unbroken.weights()
    assert broken.losses() == unbroken.losses() and len(broken.losses()) == total
    assert broken.rows("held_out") == unbroken.rows("held_out")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_a_signal_saves_and_exits_and_the_folder_is_locked_until_then(prepared, tmp_path, number):
    project = prepared.copy(tmp_path)
    endless = [
        "--set",
        "bert.phases=[{length: 16, steps: 100000}]",
        "bert.checkpoint.every_steps=99999",
    ]
    process = project.start("bert", *endless, devices=1)
    try:
        wait_until(project.rows, process)
        assert project.states(*endless)["bert"] == "running"
        assert "Another bert-flax is running" in project.refuse("run", "corpus", *endless)
    finally:
        process.send_signal(number)
        process.send_signal(signal.SIGHUP)  # as systemd does at a shutdown
        _, err = process.communicate(timeout=60)
    assert process.returncode == 128 + number and "Traceback" not in err
    assert project.checkpoints() == [project.rows()[-1]["step"]]
    assert project.states(*endless)["bert"] == "partial"


@pytest.mark.slow
def test_a_failed_save_is_reported_and_the_last_checkpoint_resumes(trained, tmp_path):
    project = trained.copy(tmp_path)
    for folder in ("export", "bert/checkpoints/20"):
        shutil.rmtree(project.output / folder)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # a log fits; weights do not
    try:
        process = project.start("export")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    _, err = process.communicate(timeout=240)
    assert process.returncode == 1 and "Traceback" not in err, err
    assert "error: Saving a checkpoint" in err and "Failed to write" in err
    assert project.checkpoints() == [12, 18]

    project.succeed("run", "export")
    assert project.losses() == trained.losses() and project.weights() == trained.weights()
