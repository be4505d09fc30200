"""The TPU scripts, run against the stand-ins in stand_ins/, whose gcloud describes the cloud."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SCRIPTS = ROOT / "scripts" / "tpu"
RUN = ["--", "configs/base.yaml", "--set", "output=gs://bucket/run"]
COMMANDS = {
    "create": ["bert", "v3-8"],
    "setup": ["bert"],
    "launch": ["bert", *RUN],
    "logs": ["bert"],
    "stop": ["bert"],
    "watch": ["bert", "v3-8", *RUN],
    "delete": ["bert"],
}
ADDED = ["--check", "--set", "platform=tpu"]
PREEMPT = "echo PREEMPTED >node"
END_RUN = "rm worker-0/training; flock worker-0/bert-flax-tpu/lock true"

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="the workers' half of the scripts needs Linux"
)


class Cloud:
    """A user's checkout, and the folder in which the stand-ins keep the state of the cloud."""

    def __init__(self, folder):
        self.folder = folder / "cloud"
        self.checkout = folder / "my checkout"
        self.folder.mkdir()
        (folder / "tmp").mkdir()
        self.script("events")
        self.env = {
            "PATH": f"{HERE / 'stand_ins'}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "CLOUD": str(self.folder),
            "CLOUDSDK_COMPUTE_ZONE": "europe-west4-a",
            "GCLOUD_FLAGS": str(HERE / "gcloud_flags.txt"),
            "WORKERS": "1",
            "OUTCOMES": "0",
        }
        shutil.copytree(SCRIPTS, self.checkout / "scripts" / "tpu")
        self.write("configs/base.yaml")
        self.git("init", "--quiet", "--template=")
        self.git("add", ".")

    def git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.checkout, env=self.env, check=True)

    def write(self, name, text="language: eu"):
        path = self.checkout / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")

    def script(self, name, *lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def changes(self):
        """The calls that created or deleted something."""
        calls = [call.split() for call in self.lines("calls")]
        return [" ".join(call[:2]) for call in calls if call[1:2] in (["create"], ["delete"])]

    def start(self, script, *arguments, cwd="."):
        return subprocess.Popen(
            [self.checkout / f"scripts/tpu/{script}.sh", *(arguments or COMMANDS[script])],
            cwd=self.checkout / cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, script, *arguments, status=0, cwd="."):
        process = self.start(script, *arguments, cwd=cwd)
        stdout, stderr = process.communicate(timeout=60)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def provision(self, workers=1, outcomes="0"):
        self.env.update(WORKERS=str(workers), OUTCOMES=outcomes)
        subprocess.run(["provision"], env=self.env, check=True)

    def set_up(self, **options):
        self.provision(**options)
        self.run("setup")


@pytest.fixture
def cloud(tmp_path):
    cloud = Cloud(tmp_path)
    yield cloud
    for marker in cloud.folder.glob("*/training"):
        marker.unlink(missing_ok=True)
    assert cloud.lines("refused") == []


def test_shellcheck_passes():
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    files = [*SCRIPTS.parent.rglob("*.sh"), *HERE.glob("*.sh"), *HERE.glob("stand_ins/*")]
    subprocess.run(["shellcheck", "--external-sources", *files], check=True)


@pytest.mark.parametrize("flag", ["--runtime-version=x", "--version"])
def test_the_stand_in_refuses_what_gcloud_would(cloud, flag):
    command = ["gcloud", "compute", "tpus", "tpu-vm", "create", "bert", "--zone=z", flag]
    assert subprocess.run(command, env=cloud.env, check=False).returncode == 2
    assert cloud.lines("refused") == [f"tpu-vm create has no flag {flag}"]
    cloud.script("refused")


@pytest.mark.parametrize("script", COMMANDS)
def test_help_and_dry_run_call_nothing(cloud, script):
    assert cloud.run(script, "--help").stdout.startswith(f"Usage: {script}.sh NAME")
    printed = cloud.run(script, "--dry-run", *COMMANDS[script]).stdout.splitlines()
    assert printed
    assert all(line.startswith("gcloud compute tpus ") for line in printed)
    assert cloud.lines("calls") == []


def test_the_documented_commands_are_accepted(cloud):
    cloud.write("configs/basque/paper.yaml")
    cloud.write("configs/mine.yaml")
    text = (ROOT / "docs" / "tpu.md").read_text().replace("\\\n", " ")
    lines = [line.strip().removesuffix("&&") for line in text.splitlines()]
    commands = [
        shlex.split(line, comments=True) for line in lines if line.startswith("scripts/tpu/")
    ]
    assert {Path(command[0]).stem for command in commands} == set(COMMANDS)
    for script, *arguments in commands:
        cloud.run(Path(script).stem, "--dry-run", *arguments)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("create --spot", "NAME"),
        ("create bert", "TYPE"),
        ("create My_TPU v3-8", "cannot name a TPU"),
        ("create bert v9-8", "--runtime"),
        ("create bert v3-8 extra", "unexpected argument 'extra'"),
        ("create bert v3-8 --zone --spot", "--zone needs a value"),
        ("delete bert --spot", "unknown option --spot"),
        ("delete bert", "nothing was deleted"),
        ("setup bert", "there is no TPU bert in europe-west4-a"),
        ("logs bert --worker all", "takes a number"),
        ("launch bert", "-- CONFIG"),
        ("launch bert -- missing.yaml", "no such config"),
        ("launch bert -- ../cloud/events", "would not reach the workers"),
        ("watch bert v3-8 -- configs/base.yaml --dry-run", "before the --"),
    ],
)
def test_mistakes(cloud, command, message):
    assert message in cloud.run(*command.split(), status=2).stderr
    assert cloud.changes() == []


def test_a_zone_is_required(cloud):
    del cloud.env["CLOUDSDK_COMPUTE_ZONE"]
    assert "--zone" in cloud.run("create", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("v2-8", "--version=tpu-ubuntu2204-base --accelerator-type=v2-8"),
        ("v5e-8 --spot", "--version=v2-alpha-tpuv5-lite --spot --accelerator-type=v5litepod-8"),
        ("v6e-8", "--version=v2-alpha-tpuv6e --accelerator-type=v6e-8"),
        ("v5p-8", "--version=v2-alpha-tpuv5 --accelerator-type=v5p-8"),
        ("v9-8 --runtime=mine", "--version=mine --accelerator-type=v9-8"),
    ],
)
def test_create(cloud, arguments, flags):
    cloud.run("create", "bert", *arguments.split(), "--zone", "us-east1-d")
    assert f"tpu-vm create bert {flags} --zone=us-east1-d --quiet" in cloud.lines("calls")


def test_create_once_and_delete(cloud):
    cloud.run("create")
    assert "already exists" in cloud.run("create", status=2).stderr
    cloud.run("delete")
    assert cloud.changes() == ["tpu-vm create", "tpu-vm delete"]


def test_a_queued_request_that_fails_is_reported(cloud):
    cloud.script("events", "echo PROVISIONING >request", "echo FAILED >request")
    assert "FAILED" in cloud.run("create", "bert", "v3-8", "--queued", status=1).stderr


def test_setup_copies_tracked_files_and_own_configs_to_every_worker(cloud):
    for name in ["with space.py", "removed.py", ".venv/tracked.py", "runs/tracked.txt"]:
        cloud.write(name)
    cloud.git("add", ".")
    (cloud.checkout / "removed.py").unlink()
    for name in ["mine.yaml", "corpus.txt", ".venv/a.yaml", "runs/config.yaml"]:
        cloud.write(name)
    cloud.set_up(workers=2)
    for worker in ["worker-0", "worker-1"]:
        copied = {path.name for path in cloud.folder.glob(f"{worker}/*/checkout/*")}
        assert copied == {"configs", "scripts", "with space.py", "mine.yaml"}
        venv, install = cloud.lines(f"{worker}/uv-calls")
        assert "--python 3.11" in venv
        assert install.endswith("-c constraints.txt .[tpu]")


def test_a_second_setup_removes_old_files_but_no_output(cloud):
    cloud.write("old one.yaml")
    cloud.set_up()
    copy = cloud.folder / "worker-0/bert-flax-tpu/checkout"
    (copy / "weights").touch()
    (cloud.checkout / "old one.yaml").unlink()
    cloud.run("setup")
    assert {path.name for path in copy.iterdir()} == {"configs", "scripts", "weights"}


def test_arguments_reach_every_worker_as_text(cloud):
    awkward = ["a  b", "it's", '"x"', "$(touch ran)", "`touch ran`", "$HOME", "*", "", "a\nb"]
    awkward += ["\\'", "a&b;c", "~", "ñ", "--zone"]
    cloud.write("configs/my own.yaml")
    cloud.set_up(workers=2)
    cloud.run("launch", "bert", "--", "my own.yaml", *awkward, cwd="configs")
    for worker in ["worker-0", "worker-1"]:
        received = (cloud.folder / worker / "arguments").read_text().split("\0")[:-1]
        assert received == ["run", "configs/my own.yaml", *awkward, *ADDED]
    assert not list(cloud.folder.parent.rglob("ran"))


def test_a_dry_run_prints_a_command_that_does_the_same(cloud):
    cloud.set_up()
    printed = cloud.run("launch", "bert", "--dry-run", *RUN, "it's $(true)").stdout
    subprocess.run(["bash", "-c", printed], env=cloud.env, check=True)
    assert "\0it's $(true)\0" in (cloud.folder / "worker-0/arguments").read_text()


def test_launch_refuses_a_missing_or_stale_copy(cloud):
    cloud.provision()
    assert "setup.sh" in cloud.run("launch", status=2).stderr
    cloud.run("setup")
    cloud.write("configs/base.yaml", "language: gl")
    assert "setup.sh" in cloud.run("launch", status=2).stderr
    assert cloud.lines("runs-0") == []


def test_a_run_is_never_started_twice_or_replaced(cloud):
    cloud.set_up(outcomes="train train")
    for process in [cloud.start("launch"), cloud.start("launch")]:
        process.communicate(timeout=60)
        assert process.returncode == 0
    assert "already going" in cloud.run("launch").stderr
    assert "another run" in cloud.run("launch", "bert", *RUN, "--force", status=2).stderr
    assert "in progress" in cloud.run("setup", status=2).stderr
    assert len(cloud.lines("runs-0")) == 1


def test_stop_saves_and_launch_resumes(cloud):
    cloud.set_up(workers=2, outcomes="train 0")
    cloud.run("launch")
    cloud.run("stop")
    log = cloud.run("logs", "bert", "--worker", "1").stdout
    assert "step 100 on worker-1\nsaved a checkpoint\n" in log
    cloud.run("launch")
    assert len(cloud.lines("runs-1")) == 2


def test_logs_follow_until_the_run_ends(cloud):
    cloud.set_up(outcomes="train")
    cloud.run("launch")
    follower = cloud.start("logs")
    assert "bert-flax run" in follower.stdout.readline()
    cloud.run("stop")
    assert "saved a checkpoint" in follower.communicate(timeout=60)[0]


def test_watch_resumes_after_a_preemption_with_the_original_config(cloud):
    cloud.env["OUTCOMES"] = "train 0"
    edit = f"echo edited >{shlex.quote(str(cloud.checkout / 'configs/base.yaml'))}"
    cloud.script("events", edit, PREEMPT)
    assert "has finished" in cloud.run("watch", "bert", "v3-8", "--spot", *RUN).stderr
    assert cloud.changes() == ["tpu-vm create", "tpu-vm delete", "tpu-vm create"]
    assert sum("--spot" in call for call in cloud.lines("calls")) == 2
    assert cloud.lines("runs-0") == ["language: eu"] * 2
    assert not list(cloud.folder.parent.glob(".cache/*"))


def test_watch_queues_again_after_a_crash_that_was_a_preemption(cloud):
    cloud.env["OUTCOMES"] = "1 0"
    cloud.script("events", "provision", ":", "rm node; echo SUSPENDED >request", "provision")
    cloud.run("watch", "bert", "v3-8", "--spot", "--queued", *RUN)
    assert cloud.changes() == [f"queued-resources {v}" for v in ["create", "delete", "create"]]


@pytest.mark.parametrize("status", [2, 143])
def test_watch_stops_when_the_run_fails_on_a_healthy_tpu(cloud, status):
    cloud.provision(outcomes=str(status))
    assert "step 100" in cloud.run("watch", status=status).stderr
    assert cloud.changes() == []
    assert len(cloud.lines("runs-0")) == 1


def test_watch_takes_up_a_run_and_outlasts_a_network_failure(cloud):
    cloud.set_up(outcomes="train")
    cloud.run("launch")
    outage = "printf 'tpu-vm %s no network\\n' list list ssh >errors"
    cloud.script("events", outage, ":", ":", END_RUN)
    assert "no network" in cloud.run("watch").stderr
    assert cloud.changes() == []
    assert len(cloud.lines("runs-0")) == 1


def test_watch_does_not_take_an_earlier_run_for_its_own(cloud):
    cloud.set_up(outcomes="0 0")
    cloud.run("launch", "bert", *RUN, "--until-step", "10")
    cloud.run("watch")
    assert len(cloud.lines("runs-0")) == 2


def test_watch_restarts_every_worker_when_one_reboots(cloud):
    cloud.provision(workers=2, outcomes="train 0")
    cloud.script("events", f"{END_RUN}; echo earlier >worker-0/bert-flax-tpu/boot_id")
    cloud.run("watch")
    assert len(cloud.lines("runs-0")) == len(cloud.lines("runs-1")) == 2
    assert cloud.changes() == []


@pytest.mark.parametrize("event", ["rm node", "echo STOPPED >node"])
def test_watch_does_not_bring_back_a_tpu_that_its_owner_removed(cloud, event):
    cloud.provision(outcomes="train")
    cloud.script("events", event)
    assert "not created again" in cloud.run("watch", status=1).stderr
    assert cloud.changes() == []


@pytest.mark.parametrize(
    "message",
    [
        "There is no more capacity in the zone",
        "an internal error has occurred",
        "Cloud TPU received a bad request. update is not supported while in state PREEMPTED",
        "ZONE_RESOURCE_POOL_EXHAUSTED",
    ],
)
def test_watch_waits_for_capacity(cloud, message):
    cloud.script("errors", *[f"tpu-vm create {message}"] * 5)
    cloud.run("watch")
    assert cloud.changes() == ["tpu-vm create"] * 6


def test_watch_gives_up_on_other_errors_in_creating(cloud):
    cloud.script("errors", *["tpu-vm create Permission denied"] * 5)
    said = cloud.run("watch", status=1).stderr
    assert "could not create" in said and "BILLED" not in said


def test_watch_gives_up_on_a_broken_install(cloud):
    cloud.provision()
    cloud.script("broken-install")
    assert "could not start" in cloud.run("watch", status=1).stderr
    assert cloud.lines("runs-0") == []


@pytest.mark.parametrize(("outcomes", "status"), [("1 1 0", 0), ("1 1 1 1", 1)])
def test_watch_relaunches_a_crashed_run_a_few_times(cloud, outcomes, status):
    cloud.provision(outcomes=outcomes)
    assert "bert IS BILLED" in cloud.run("watch", status=status).stderr
    assert len(cloud.lines("runs-0")) == len(outcomes.split()) and cloud.changes() == []


@pytest.mark.parametrize("status", [0, 2])
def test_watch_deletes_the_tpu_when_asked_to_however_the_run_ends(cloud, status):
    cloud.env["OUTCOMES"] = str(status)
    flags = "--delete", "--create-flag=--service-account=me@example.org"
    said = cloud.run("watch", "bert", "v3-8", *flags, *RUN, status=status).stderr
    assert "is deleted" in said and "BILLED" not in said
    assert cloud.changes() == ["tpu-vm create", "tpu-vm delete"]
    assert any("v3-8 --service-account=me@example.org" in call for call in cloud.lines("calls"))


def test_watch_stops_when_the_login_expires(cloud):
    cloud.provision(outcomes="train")
    cloud.script("events", ":", "touch logged-out")
    said = cloud.run("watch", "bert", "v3-8", "--delete", *RUN, status=1).stderr
    assert "login has expired" in said and "bert IS BILLED" in said
    assert len(cloud.lines("sleeps")) == 2


def test_a_watch_that_is_ended_leaves_the_run_going_and_says_so(cloud):
    cloud.provision(outcomes="train")
    cloud.script("events", "kill -TERM $PPID")
    said = cloud.run("watch", "bert", "v3-8", "--delete", *RUN, status=143).stderr
    assert "bert IS BILLED" in said and cloud.changes() == []


def test_watch_checks_the_config_before_renting(cloud):
    cloud.script("bad-config")
    cloud.run("watch", "bert", "v5e-8", *RUN, "a=b c", "bert", "--until-step", "9", status=2)
    assert cloud.changes() == [] and cloud.lines("checks") == [
        "check configs/base.yaml --tpu v5litepod-8 --set output=gs://bucket/run --set a=b c "
        "--until-step 9"
    ]


@pytest.mark.parametrize("command", ["launch bert", "watch bert v3-8 --delete"])
def test_a_refused_run_neither_starts_on_a_tpu_that_exists_nor_deletes_it(cloud, command):
    cloud.set_up()
    cloud.script("bad-config")
    cloud.run(*command.split(), *RUN, status=2)
    assert cloud.lines("runs-0") == [] and cloud.changes() == []


def test_the_real_check_stops_the_watch_at_a_local_output_in_an_extended_file(cloud):
    programs = cloud.folder / "bin"
    programs.mkdir()
    (programs / "bert-flax").symlink_to(Path(sys.executable).with_name("bert-flax"))
    cloud.env = os.environ | cloud.env | {"PATH": f"{programs}{os.pathsep}{cloud.env['PATH']}"}
    cloud.write("configs/base.yaml", "{language: eu, output: runs/eu}")
    cloud.write("mine.yaml", "extends: configs/base.yaml  # output: gs://bucket/run")
    said = cloud.run("watch", "bert", "v3-8", "--delete", "--", "mine.yaml", status=2).stderr
    assert "Name a folder in a bucket" in said and cloud.changes() == []


def test_a_tpu_that_holds_a_run_is_deleted_only_by_force(cloud):
    cloud.write("tests/stored/1/bert/stage.json")
    cloud.git("add", ".")
    cloud.set_up(workers=2)
    model = cloud.folder / "worker-1/by hand/export"
    model.mkdir(parents=True)
    (model / "stage.json").touch()
    said = cloud.run("delete", status=2).stderr
    assert str(model) in said and "tests/stored" not in said
    assert "bert IS BILLED" in cloud.run("watch", "bert", "v3-8", "--delete", *RUN).stderr
    assert model.exists() and cloud.changes() == []
    cloud.run("delete", "bert", "--force")
    assert cloud.changes() == ["tpu-vm delete"]


def test_a_tpu_whose_disks_cannot_be_searched_is_kept(cloud):
    cloud.provision()
    cloud.script("node", "STOPPED")
    assert "--force" in cloud.run("delete", status=1).stderr
    assert cloud.changes() == []


def test_watch_deletes_a_new_tpu_that_it_never_reached(cloud):
    cloud.script("errors", *["tpu-vm ssh no route"] * 9)
    cloud.run("watch", "bert", "v3-8", "--delete", *RUN, status=1)
    assert cloud.changes() == ["tpu-vm create", "tpu-vm delete"]


def test_a_worker_records_how_the_run_ended_at_a_shutdown(cloud):
    cloud.set_up(outcomes="train")
    cloud.run("launch")
    folder = cloud.folder / "worker-0/bert-flax-tpu"
    session = int((folder.parent / "training").read_text())
    for number in (signal.SIGHUP, signal.SIGTERM):
        os.killpg(session, number)
    subprocess.run(["flock", folder / "lock", "true"], check=True)
    assert (folder / "status").read_text() == "143\n"
