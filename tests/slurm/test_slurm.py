"""A real Slurm with two nodes on this machine, which `scripts/local-slurm` starts."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from asrflow.base.files import read_json
from asrflow.slurm.client import ask_slurm, queue
from asrflow.slurm.record import QueuedRun
from tests.conftest import REPOSITORY
from tests.support.cluster import ASRFLOW, started, watch
from tests.support.export import demo_rows
from tests.support.models.demo import MODEL
from tests.support.scoring import write_manifest
from tests.support.training import DEV_ROWS, small_job
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def two_nodes():
    if not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("needs the packages slurmctld, slurmd, slurm-client and munge")
    # The cluster ends when the pipe closes, even if this process is killed.
    until_closed = 'echo "$SLURM_CONF" "$MASTER_ADDR"; cat'
    command = [REPOSITORY / "scripts" / "local-slurm", "sh", "-c", until_closed]
    with (
        subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        announced = cluster.stdout.readline().split()
        assert announced, "Slurm did not start"
        patch.setenv("SLURM_CONF", announced[0])
        patch.setenv("MASTER_ADDR", announced[1])
        yield


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    for job_id in queue():
        subprocess.run(["scancel", job_id], check=False)
    wait_until(lambda: not queue())


def fact(job_id, name):
    return re.search(rf"\b{name}=(\S*)", ask_slurm("scontrol", "show", "job", job_id))[1]


def status(cli, job):
    (run,) = cli("status", "--json", job[0]).json["runs"]
    return run


def test_a_submitted_job_trains_on_two_nodes_and_outlives_its_time(cli, monkeypatch, tmp_path):
    notes = watch(monkeypatch, tmp_path / "notes", hold_at=9)
    job = small_job(tmp_path / "a b", "trainer.num_nodes=2", "trainer.devices=1")
    # Slurm deals out the GPUs that its nodes claim, but torch could not use them.
    on_cpu = QueuedRun.with_accelerator
    monkeypatch.setattr(QueuedRun, "with_accelerator", lambda queued, _: on_cpu(queued, "cpu"))
    site = ["slurm.partition=gpu", "slurm.cpu_partition=local", "trainer.accelerator=auto"]
    submitted = cli("submit", "--json", *job, *site).json
    job_id, last_job = submitted["job_id"], submitted["evaluate_job_id"]

    wait_until(lambda: len(notes.having("waiting")) == 2 or job_id not in queue())
    running = status(cli, job)
    assert (running["state"], running["job_id"]) == ("running", job_id), running
    assert running["step"] in (8, 9)
    assert None not in (running["val_wer"], running["seconds_left"])
    assert (fact(job_id, "NodeList"), fact(job_id, "CPUs/Task")) == ("g[1-2]", "2")
    assert re.fullmatch("gres.gpu:1", fact(job_id, "TresPerNode"))
    assert fact(submitted["prepare_job_id"], "JobState") == "COMPLETED"

    ask_slurm("scancel", "--signal=USR2", job_id)  # the warning before the time limit
    wait_until(lambda: job_id not in queue())
    assert not list(tmp_path.glob("*/*/artifacts/evaluate/[!.]*"))
    wait_until(lambda: last_job not in queue())
    assert status(cli, job)["state"] == "finished"
    assert (fact(last_job, "JobState"), fact(last_job, "NodeList")[0]) == ("COMPLETED", "n")
    assert (fact(job_id, "JobState"), fact(job_id, "Restarts")) == ("COMPLETED", "1")
    result = cli("train", "--json", *job).json
    assert all(stage["reused"] for stage in result.values())
    expected = {"steps": 24, "devices": 2, "val_rows": DEV_ROWS}
    assert result["train"]["metrics"].items() >= expected.items()
    assert result["train"]["metrics"]["resumed_from_step"] in (9, 10)  # Lightning loads ahead


def test_a_sweep_goes_on_after_a_killed_and_a_bad_trial(cli, monkeypatch, tmp_path):
    watch(monkeypatch, tmp_path / "notes", ranks=["die"], only_max_steps=40)
    job = [word for word in small_job(tmp_path) if "max_steps" not in word]
    sweep = ["train", "-m", "--json", "hydra/launcher=slurm", *job, "trainer.max_steps=2,24,40"]
    with started(*ASRFLOW, *sweep) as command:
        output, errors = command.communicate(timeout=300)
    assert output, errors
    trials = {trial["trial"]: trial for trial in json.loads(output)["trials"]}
    assert "warm" in trials[0]["error"]
    assert trials[1]["error"] is None
    assert "cancelled or killed" in trials[2]["error"]
    for stage in ("merge", "tokenizer", "train"):
        assert len(list(Path(tmp_path, "workspace/artifacts", stage).glob("[!.]*"))) == 1


def test_a_cancelled_job_saves_and_stays_cancelled(cli, monkeypatch, tmp_path):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["save", "save"], saving_seconds=2)
    job = small_job(tmp_path, "trainer.devices=2")
    job_id = cli("submit", "--json", *job).json["job_id"]
    notes.waiting(2)
    ask_slurm("scancel", job_id)
    wait_until(lambda: job_id not in queue())
    assert [note["saved"] for note in notes.having("saved")] == [signal.SIGTERM] * 2
    assert (fact(job_id, "JobState"), fact(job_id, "Restarts")) == ("CANCELLED", "0")
    assert status(cli, job)["state"] == "stopped"


def test_a_mistake_found_while_preparing_starts_no_training_job(cli, tmp_path):
    job = small_job(tmp_path, "trainer.max_steps=2")
    jobs = cli("submit", "--json", *job, "slurm.partition=gpu", "trainer.accelerator=gpu").json
    wait_until(lambda: not queue())
    assert {fact(jobs[job], "JobState") for job in ("job_id", "evaluate_job_id")} == {"CANCELLED"}
    assert status(cli, job)["state"] == "failed"
    assert "warmup_steps" in status(cli, job)["detail"]


@pytest.mark.parametrize("command", [("scontrol", "requeue"), ("scancel", "--signal=TERM")])
def test_a_preempted_job_saves_and_is_requeued(cli, monkeypatch, tmp_path, command):
    """With a grace time, SIGTERM comes while the job still counts as running."""
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["save"], saving_seconds=2)
    job_id = cli("submit", "--json", *small_job(tmp_path)).json["job_id"]
    notes.waiting(1)
    ask_slurm(*command, job_id)
    wait_until(lambda: job_id not in queue() or fact(job_id, "JobState") == "PENDING")
    assert (fact(job_id, "Restarts"), len(notes.having("saved"))) == ("1", 1)


@pytest.mark.parametrize("prefix", ["srun", ""])
def test_a_plain_batch_script_spans_nodes_and_requeues_when_warned(monkeypatch, tmp_path, prefix):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=["save"] * 4)
    job = small_job(tmp_path, "trainer.num_nodes=2", "trainer.devices=2")
    job_id = ask_slurm(
        "sbatch", "--parsable", "--nodes=2", "--ntasks-per-node=2", f"--output={tmp_path}/log",
        f"--wrap={prefix} {shlex.join([*ASRFLOW, 'train', *job])}",
    ).strip()  # fmt: skip
    wait_until(lambda: len(notes.having("waiting")) == 4 or job_id not in queue())
    places = [(note["SLURMD_NODENAME"], note["LOCAL_RANK"]) for note in notes.having("LOCAL_RANK")]
    expected = [("n1", "0"), ("n1", "1"), ("n2", "0"), ("n2", "1")]
    assert places == expected, (tmp_path / "log").read_text()
    ask_slurm("scancel", "--signal=USR1", job_id)
    wait_until(lambda: fact(job_id, "Restarts") == "1" or job_id not in queue())
    assert fact(job_id, "Restarts") == "1"
    assert [note["saved"] for note in notes.having("saved")] == [signal.SIGUSR1] * 4


@pytest.mark.acceptance
@pytest.mark.parametrize("rank", ["save", "hang"])
def test_a_job_requeues_at_its_real_time_limit_even_if_deaf(cli, monkeypatch, tmp_path, rank):
    notes = watch(monkeypatch, tmp_path / "notes", ranks=[rank])
    job_id = cli("submit", "--json", *small_job(tmp_path, "slurm.timeout_min=2")).json["job_id"]
    wait_until(lambda: job_id not in queue() or fact(job_id, "Restarts") == "1")
    assert fact(job_id, "Restarts") == "1"
    assert len(notes.having("saved")) == (rank == "save")
    wait_until(lambda: len(notes.having("WORLD_SIZE")) == 2)


def test_an_array_with_a_killed_task_labels_as_one_machine_does(cli, tmp_path):
    manifest = write_manifest(tmp_path / "rows.json", demo_rows(45))
    words = ["--json", "--from", MODEL, manifest, "decoding.batch_seconds=1"]
    alone = cli("label", *words, f"root={tmp_path / 'alone'}").json["label"]
    words += [root := f"root={tmp_path}", "slurm.cpus_per_task=1"]
    assert "--for" in cli("submit", root, "slurm.array=3").err
    submitted = cli("submit", "--for", "label", *words, "slurm.array=3").json
    folder, array = Path(submitted["path"]), submitted["job_id"]

    def has_begun():
        return (folder / "share-1.json").exists() and read_json(folder / "share-1.json")[0]

    def second_task():
        for process in psutil.process_iter(["cmdline", "environ"]):
            is_python = (process.info["cmdline"] or [""])[0] == sys.executable
            if is_python and (process.info["environ"] or {}).get("SLURM_ARRAY_TASK_ID") == "1":
                return process

    wait_until(lambda: (folder / "share-1.json").exists())
    victim, deadline = second_task(), time.monotonic() + 120
    while not has_begun() and time.monotonic() < deadline:
        time.sleep(0.002)
    victim.kill()
    done, seconds = read_json(folder / "share-1.json")
    assert 0 < done < seconds
    assert re.match(r"\d+% of .* of 3 tasks", status(cli, [root])["detail"])
    wait_until(lambda: not queue())
    assert fact(f"{array}_1", "Restarts") == "1"
    assert status(cli, [root])["state"] == "finished"

    shared = cli("label", *words[:-1]).json["label"]
    assert (shared["key"], shared["reused"]) == (alone["key"], True)
    assert not Path(shared["path"], "label.log").exists(), "the last job ran the model"
    for name in ("manifest.json", "rejected.jsonl"):
        assert Path(shared["path"], name).read_text() == Path(alone["path"], name).read_text()
    kept = [key for file in tmp_path.glob("cache/label/*/*.json") for key in read_json(file)]
    assert len(kept) == 45
