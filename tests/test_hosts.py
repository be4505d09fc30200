"""Two real processes on loopback, with four devices each."""

import signal
import socket

import pytest
from toy import wait_until

from bert_flax.engine import hosts


@pytest.fixture
def start_hosts():
    processes = []

    def start(project, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        for index in range(2):
            where = f"hosts={{coordinator: '{address}', count: 2, index: {index}}}"
            processes.append(project.start(*arguments, "--set", where, devices=4))
        return processes[-2:]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def outcomes(processes):
    errors = [process.communicate(timeout=240)[1] for process in processes]
    return [process.returncode for process in processes], errors


@pytest.mark.slow
def test_two_hosts_train_as_one_through_a_stop_and_a_death(
    project, prepared, several_devices, tmp_path_factory, start_hosts
):
    one_host = prepared.copy(tmp_path_factory.mktemp("one-host"))
    one_host.succeed("run", "bert")
    settings = ["export", "--set", "bert.checkpoint.every_steps=1"]
    hosts = start_hosts(project, *settings)
    wait_until(project.rows, hosts[0])
    hosts[1].terminate()  # only one is told, and both must save the same step
    statuses, (lead, other) = outcomes(hosts)
    assert statuses == [128 + signal.SIGTERM] * 2, lead + other
    assert "8 × cpu on 2 host(s)" in lead and "corpus:" in lead and "corpus:" not in other
    stopped = project.checkpoints()[-1]
    assert stopped == project.rows()[-1]["step"]

    hosts = start_hosts(project, *settings)
    wait_until(lambda: len(project.rows()) > stopped + 2, hosts[0])
    hosts[1].kill()
    statuses, (lead, _) = outcomes(hosts)
    assert statuses[0] not in (0, 2), lead  # neither done nor the user's fault, so worth a restart
    assert stopped < project.checkpoints()[-1] < 20

    statuses, errors = outcomes(start_hosts(project))
    assert statuses == [0, 0], errors
    assert [row["step"] for row in project.rows()] == list(range(1, 21))
    losses = [[row["loss"] for row in run.rows()] for run in (project, one_host)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert (project.output / "results.json").exists()


@pytest.mark.slow
def test_the_leads_refusal_reaches_every_host(project, start_hosts):
    statuses, errors = outcomes(start_hosts(project, "bert", "--set", "vocab.size=50000"))
    assert statuses == [2, 2] and all("error: vocab.size" in error for error in errors), errors


@pytest.mark.parametrize(("names", "joins"), [("localhost", False), ("a-0.svc,a-1.svc", True)])
def test_gkes_hosts_join_each_other_and_a_notebook_asks_nobody(monkeypatch, names, joins):
    calls = []
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", names)
    monkeypatch.setattr(hosts, "_sees_tpu", lambda: True)
    monkeypatch.setattr("jax.distributed.initialize", lambda **options: calls.append(options))
    hosts.start(None, None)
    assert bool(calls) == joins
