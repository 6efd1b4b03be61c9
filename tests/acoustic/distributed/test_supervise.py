"""The command's own processes, with a stand-in for the training loop."""

import os
import signal
import socket
import sys
import time

import pytest

from asrflow.acoustic.training.distributed import rendezvous
from asrflow.doctor import check_ranks
from tests.support.cluster import ASRFLOW, is_alive, started, watch
from tests.support.training import small_job
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return small_job(tmp_path_factory.mktemp("job"))


@pytest.mark.slow
def test_one_ranks_death_ends_the_job_and_is_named(cli, job, monkeypatch, tmp_path):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["hang", "die"])
    result = cli("train", *job, "trainer.devices=2")
    assert result.status == 1
    assert f"error: rank 1 on {socket.gethostname()} was killed by signal 9" in result.err
    wait_until(lambda: not any(is_alive(note["waiting"]) for note in notes.having("waiting")), 30)


@pytest.mark.slow
def test_an_error_about_a_lost_peer_does_not_hide_the_cause(cli, job, monkeypatch, tmp_path):
    watch(monkeypatch, tmp_path / "notes", ranks=["echo", "crash"])
    result = cli("train", *job, "trainer.devices=2")
    assert result.status == 1
    assert "error: rank 1 on " in result.err
    assert "ZeroDivisionError: a fault in the loop" in result.err
    assert "by peer" not in result.err


@pytest.mark.slow
def test_a_signal_is_passed_on_and_every_ranks_answer_awaited(job, monkeypatch, tmp_path):
    number = signal.SIGUSR1
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["save", "save"])
    with started(*ASRFLOW, "train", *job, "trainer.devices=2") as command:
        notes.waiting(2)
        command.send_signal(number)
        _, errors = command.communicate(timeout=120)
    assert command.returncode == 128 + number
    assert errors.count("the stand-in has stopped") == 1
    assert [note["saved"] for note in notes.having("saved")] == [number, number]


@pytest.mark.slow
def test_a_second_ctrl_c_does_not_wait_for_the_ranks(job, monkeypatch, tmp_path):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["save", "save"], saving_seconds=600)
    with started(*ASRFLOW, "train", *job, "trainer.devices=2") as command:
        pids = notes.waiting(2)
        for pause in (0.5, 2):  # within two seconds, it is the first one's echo
            command.send_signal(signal.SIGINT)
            time.sleep(pause)
        assert all(map(is_alive, pids))
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 128 + signal.SIGINT
    assert not any(map(is_alive, pids))


@pytest.mark.slow
def test_a_rank_that_keeps_the_others_waiting_ends_the_job(cli, job, monkeypatch, tmp_path):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["progress", "lag"])
    result = cli(
        "train", *job, f"root={tmp_path}", "trainer.devices=2", "trainer.hang_minutes=0.05"
    )
    assert f"rank 0 on {socket.gethostname()} got no answer from the other ranks" in result.err
    assert result.status == os.EX_TEMPFAIL, "a run that got further is worth another start"
    assert not any(is_alive(note["waiting"]) for note in notes.having("waiting"))


@pytest.fixture
def on_node():
    """For one task on each of two nodes: Slurm's variables, and those of enroot's PyTorch hook."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def variables(node):
        slurm = {"STEP_ID": 0, "PROCID": node, "LOCALID": 0, "STEP_NUM_TASKS": 2}
        hook = {"RANK": node, "LOCAL_RANK": 0, "WORLD_SIZE": 2}
        hook |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "SLURM_STEP_NUM_NODES": 2}
        both = {f"SLURM_{name}": value for name, value in slurm.items()} | hook
        return {name: str(value) for name, value in both.items()}

    return variables


def become(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.slow
def test_the_first_process_hears_of_a_failure_on_another_node(
    cli, job, monkeypatch, tmp_path, on_node
):
    watch(monkeypatch, tmp_path / "notes", ranks=["hang", "refuse"])
    with started(*ASRFLOW, "train", *job, env=os.environ | on_node(1)) as second:
        become(monkeypatch, on_node(0))
        first = cli("train", *job)
        assert second.communicate(timeout=60) == ("", "")
    assert (first.status, second.returncode) == (2, 0)
    assert f"error: rank 1 on {socket.gethostname()}: row 7 is not there" in first.err


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "message"), [(0, "lost contact"), (1, "got no answer")])
def test_killing_one_process_ends_the_other_and_every_rank(
    job, monkeypatch, tmp_path, on_node, victim, message
):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["exchange", "exchange"])
    command = [*ASRFLOW, "train", *job, "trainer.hang_minutes=0.1"]
    with (
        started(*command, env=os.environ | on_node(victim)) as killed,
        started(*command, env=os.environ | on_node(1 - victim)) as survivor,
    ):
        pids = notes.waiting(2)
        killed.kill()
        errors = survivor.communicate(timeout=120)[1]
    assert message in errors
    assert "lost" in errors
    assert survivor.returncode == 1, "with no new checkpoint, it asks for no requeue"
    wait_until(lambda: not any(map(is_alive, pids)), 30)


@pytest.mark.slow
def test_doctor_sums_over_the_nodes_of_a_launch(monkeypatch, tmp_path, on_node):
    check = "import asrflow.doctor as d; assert not [*d.check_ranks(d.Path())]"
    with started(sys.executable, "-c", check, env=os.environ | on_node(1)) as second:
        become(monkeypatch, on_node(0))
        [found] = check_ranks(tmp_path)
        assert second.wait(60) == 0
    assert (found.status, found.found) == ("ok", "a sum over 2 ranks on 2 nodes")


def test_a_process_that_meets_no_other_says_what_to_check(cli, job, monkeypatch, on_node):
    monkeypatch.setattr(rendezvous, "RENDEZVOUS_SECONDS", 0.2)
    become(monkeypatch, on_node(0))
    result = cli("train", *job)
    assert result.status == 2
    assert "1 of the 1 other processes of this launch did not come" in result.err


def test_a_port_that_is_taken_is_named(cli, job, monkeypatch, on_node):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        become(monkeypatch, on_node(0) | {"MASTER_PORT": port})
        result = cli("train", *job)
    assert result.status == 2
    assert f"cannot meet the others at 127.0.0.1:{port}" in result.err


@pytest.mark.parametrize(
    ("script", "message"),
    [("exec sleep 600", "2 of the 2 other processes"), ("exit 3", "srun exited with status 3")],
)
def test_an_srun_that_starts_nothing_is_given_up(cli, job, monkeypatch, tmp_path, script, message):
    (tmp_path / "srun").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    for name, value in {"ID": "7", "NUM_NODES": "2", "CPUS_PER_NODE": "2(x2)"}.items():
        monkeypatch.setenv(f"SLURM_JOB_{name}", value)
    monkeypatch.setattr(rendezvous, "RENDEZVOUS_SECONDS", 0.2 if "sleep" in script else 60)
    result = cli("train", *job, "trainer.num_nodes=2")
    assert result.status != 0
    assert message in result.err


def test_several_nodes_need_a_launcher(cli, job):
    result = cli("train", *job, "trainer.num_nodes=2")
    assert result.status == 2
    assert "trainer.num_nodes=2, but the command was started on 1" in result.err
