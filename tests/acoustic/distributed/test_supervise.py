"""The command's own processes, with a stand-in for the training loop."""

import os
import signal
import time

import pytest

from asrflow.acoustic.training.distributed import rendezvous
from tests.support.cluster import ASRFLOW, is_alive, started, watch
from tests.support.training import small_job
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return small_job(tmp_path_factory.mktemp("job"))


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        ("refuse", 2, "row 7 is not there"),
        ("die", 1, "memory ran out"),
    ],
)
def test_one_ranks_death_ends_the_job_with_its_error(
    cli, job, monkeypatch, tmp_path, failure, status, message
):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["hang", failure])
    result = cli("train", *job, "trainer.devices=2")
    assert result.status == status
    assert "error: rank 1 on " in result.err
    assert message in result.err
    wait_until(lambda: not any(is_alive(note["waiting"]) for note in notes.having("waiting")), 30)


def test_an_error_about_a_lost_peer_does_not_hide_the_cause(cli, job, monkeypatch, tmp_path):
    watch(monkeypatch, tmp_path / "notes", ranks=["echo", "crash"])
    result = cli("train", *job, "trainer.devices=2")
    assert result.status == 1
    assert "error: rank 1 on " in result.err
    assert "ZeroDivisionError: a fault in the loop" in result.err
    assert "by peer" not in result.err


@pytest.mark.slow
def test_ranks_and_their_workers_die_with_their_parent(job, monkeypatch, tmp_path):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["hang", "hang"])
    with started(*ASRFLOW, "train", *job, "trainer.devices=2") as command:
        pids = notes.waiting(4)
        assert all(map(is_alive, pids))
        command.kill()
        wait_until(lambda: not any(map(is_alive, pids)), 30)


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGTERM,
        signal.SIGINT,
        signal.SIGUSR1,
        signal.SIGUSR2,
    ],
)
@pytest.mark.slow
def test_a_signal_is_passed_on_and_every_ranks_answer_awaited(job, monkeypatch, tmp_path, number):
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


def on_node(node):
    """The environment that torchrun gives to one process on each of two nodes."""
    place = {"RANK": node, "GROUP_RANK": node, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1}
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
    return {name: str(value) for name, value in (place | address).items()}


@pytest.mark.slow
def test_processes_build_once_and_hear_of_a_failure_on_another_node(monkeypatch, tmp_path):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["hang", "hang", "hang", "refuse"])
    command = [*ASRFLOW, "train", *small_job(tmp_path, "trainer.devices=2")]
    with (
        started(*command, env=os.environ | on_node(1)) as second,
        started(*command, env=os.environ | on_node(0)) as first,
    ):
        assert "error: rank 3 on " in first.communicate(timeout=300)[1]
        assert second.communicate(timeout=60) == ("", "")
    assert (first.returncode, second.returncode) == (2, 0)
    last = notes.having("WORLD_SIZE")[-1]
    assert [last[name] for name in ("WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")] == list("412")
    assert not list((tmp_path / "workspace/runs/.launch").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_killing_one_process_ends_the_other_and_every_rank(job, monkeypatch, tmp_path, victim):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["hang", "hang"])
    with (
        started(*ASRFLOW, "train", *job, env=os.environ | on_node(victim)) as killed,
        started(*ASRFLOW, "train", *job, env=os.environ | on_node(1 - victim)) as survivor,
    ):
        pids = notes.waiting(4)
        killed.kill()
        assert "lost" in survivor.communicate(timeout=60)[1]
    assert survivor.returncode == 1
    wait_until(lambda: not any(map(is_alive, pids)), 30)


@pytest.mark.parametrize("node", [0, 1])
def test_a_process_that_meets_no_other_says_what_to_check(cli, job, monkeypatch, node):
    monkeypatch.setattr(rendezvous, "TIMEOUT_SECONDS", 0.2)
    for name, value in on_node(node).items():
        monkeypatch.setenv(name, value)
    result = cli("train", *job)
    assert result.status == 2
    assert "same arguments" in result.err


@pytest.mark.parametrize(
    ("script", "message"),
    [("exec sleep 600", "2 that srun should start"), ("exit 3", "srun exited with status 3")],
)
def test_an_srun_that_starts_nothing_is_given_up(cli, job, monkeypatch, tmp_path, script, message):
    (tmp_path / "srun").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for name, value in {"ID": "7", "NUM_NODES": "2", "CPUS_PER_NODE": "2(x2)"}.items():
        monkeypatch.setenv(f"SLURM_JOB_{name}", value)
    monkeypatch.setattr(rendezvous, "TIMEOUT_SECONDS", 0.2 if "sleep" in script else 60)
    result = cli("train", *job, "trainer.num_nodes=2")
    assert result.status != 0
    assert message in result.err


def test_several_nodes_need_a_launcher(cli, job):
    result = cli("train", *job, "trainer.num_nodes=2")
    assert result.status == 2
    assert "trainer.num_nodes=2, but the command was started on 1" in result.err
