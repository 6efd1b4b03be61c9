"""What is asked of a cluster with GPUs, which a few scripts play here."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from asrflow.acoustic.training.run_folder import RunFolder, RunProgress
from asrflow.base.files import read_json, write_json
from asrflow.config.compose import compose_config
from asrflow.pipeline.work import Work
from asrflow.slurm.record import QueuedRun, Submission
from asrflow.slurm.submit import submit
from asrflow.store.lease import lease
from asrflow.store.refs import resolve
from asrflow.store.store import Store
from tests.support.demo_model import MODEL

NODES = """\
gpu*|128|2-00:00:00|gpu:a100:8(S:0-1),shard:a100:32
gpu*|32|2-00:00:00|gpu:v100:4(S:0,1)
cpu|48|30:00|(null)
"""
COMMANDS = {
    "sinfo": "cat nodes",
    "squeue": 'case "$*" in *%r) cat queue ;; *) cat state ;; esac',
    "sbatch": """grep -q account=unpaid "$1" && { echo "Invalid account" >&2; exit 1; }
        grep -q nodes=99 "$1" && { echo "Node count specification invalid" >&2; exit 1; }
        n=$(($(ls | grep -c '^job-') + 1)); cp "$1" job-$n; echo "Submitted batch job $n" """,
    "srun": 'printf "%s\\n" "$@" > srun-words; exit "${SRUN_STATUS:-0}"',
    "scancel": 'echo "$@" > cancelled',
    "scontrol": 'echo "$@" > controlled',
}


class MockSlurm:
    def __init__(self, folder):
        self.folder = folder

    def jobs(self):
        """The `#SBATCH` options of each job."""
        return [
            dict(
                shlex.split(line)[1].removeprefix("--").partition("=")[::2]
                for line in script.read_text().splitlines()
                if line.startswith("#SBATCH")
            )
            for script in sorted(self.folder.glob("job-*"))
        ]

    def run_script(self, job, **env):
        """What the job's script hands to srun."""
        subprocess.run(["bash", f"job-{job}"], cwd=self.folder, env=os.environ | env, check=False)
        return (self.folder / "srun-words").read_text().splitlines()


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    (folder := tmp_path / "slurm-commands").mkdir()
    for name, body in COMMANDS.items():
        (folder / name).write_text(f"#!/bin/sh\ncd {shlex.quote(str(folder))}\n{body}\n")
        (folder / name).chmod(0o755)
    (folder / "nodes").write_text(NODES)
    (folder / "queue").touch()
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    return MockSlurm(folder)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my workspace"


def test_training_gets_its_size_from_trainer_and_the_earlier_stages_no_gpu(cli, slurm, root):
    result = cli(
        "submit", "--json", f"root={root}", "trainer.num_nodes=2", "trainer.devices=8",
        "slurm.cpu_partition=cpu", "slurm.constraint=ib", "hydra.launcher.account=speech",
        "+slurm.additional_parameters={exclusive:true,mail-type:END}",
    )  # fmt: skip
    assert (result.json["prepare_job_id"], result.json["job_id"]) == ("1", "2")
    prepare, train = slurm.jobs()
    assert train.items() >= {
        "nodes": "2", "ntasks-per-node": "8", "gpus-per-node": "8", "cpus-per-task": "16",
        "time": "1440", "signal": "USR2@120", "dependency": "afterok:1", "account": "speech",
        "requeue": "", "exclusive": "", "constraint": "ib",
    }.items()  # fmt: skip
    assert prepare.items() >= {"nodes": "1", "partition": "cpu", "time": "30"}.items()
    assert prepare["mail-type"] == "END"
    assert not prepare.keys() & {"gpus-per-node", "exclusive", "constraint"}
    assert not (root / "artifacts").exists()
    assert read_json(next(root.glob("slurm/*/config.json")))["trainer"]["accelerator"] == "gpu"


@pytest.mark.parametrize(
    ("overrides", "tasks", "gpus"),
    [
        ((), "4", "4"),
        (("slurm.gpu_type=a100",), "8", "a100:8"),
        (("slurm.partition=cpu",), "1", None),
        (("trainer.accelerator=cpu", "trainer.devices=3"), "3", None),
    ],
)
def test_auto_follows_the_partitions_nodes(cli, slurm, root, overrides, tasks, gpus):
    assert cli("submit", f"root={root}", *overrides).status == 0
    train = slurm.jobs()[1]
    assert (train["ntasks-per-node"], train.get("gpus-per-node")) == (tasks, gpus)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("slurm.partition=gpus", "one of: cpu, gpu"),
        ("trainer.devices=16", "at most 8"),
        ("slurm.account=unpaid", "Invalid account"),
        ("slurm.qos='a\nb'", "slurm.qos"),
        ("corpus.train=/no/such.json", "/no/such.json does not exist"),
        ("init_from=gone.nemo", "gone.nemo does not exist"),
        ("-m", "hydra/launcher=slurm"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_queued(cli, slurm, root, override, message):
    result = cli("submit", f"root={root}", override)
    assert (result.status, slurm.jobs()) == (2, [])
    assert message in result.err


def test_a_refused_training_job_takes_the_first_job_with_it(cli, slurm, root):
    result = cli("submit", f"root={root}", "trainer.num_nodes=99")
    assert result.status == 2
    assert "Node count" in result.err
    assert (slurm.folder / "cancelled").read_text() == "1\n"


def test_a_hub_model_is_fetched_before_the_job_starts(cli, slurm, root, trained, monkeypatch):
    def download(_name, path):
        path.parent.mkdir(parents=True)
        shutil.copy(trained.train.path / "model.nemo", path)

    monkeypatch.setattr("asrflow.pipeline.refs.download", download)
    assert cli("submit", f"root={root}", "init_from=nvidia/some_model").status == 0
    (submission,) = Submission.all_in(root)
    assert submission.read_run().config.init_from == f"{root}/cache/hub/nvidia--some_model.nemo"


def test_latest_is_fixed_at_submission(cli, slurm, trained, trained_copy):
    assert cli("submit", f"root={trained_copy}", "init_from=latest").status == 0
    (submission,) = Submission.all_in(trained_copy)
    fixed = submission.read_run().config.init_from
    assert fixed != "latest"
    assert resolve(Store(trained_copy), fixed, "train") == resolve(Store(trained_copy), "latest")


def test_a_sites_file_is_chosen_by_name(cli, slurm, root, tmp_path):
    (folder := tmp_path / "conf" / "slurm").mkdir(parents=True)
    (folder / "mysite.yaml").write_text(
        "defaults: [default, _self_]\naccount: 1234\nadditional_parameters: {gres: 'gpu:4'}\n"
    )
    assert cli("submit", "-cd", folder.parent, f"root={root}", "slurm=mysite").status == 0
    prepare, train = slurm.jobs()
    assert (train["account"], train["gres"], prepare.get("gres")) == ("1234", "gpu:4", None)
    assert "gpus-per-node" not in train


def test_submitting_needs_slurm(cli, root, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = cli("submit", f"root={root}")
    assert result.status == 2
    assert "sbatch" in result.err


@pytest.mark.parametrize("swept", ["trainer.devices=1,2", "trainer.num_nodes=1,2"])
def test_a_sweep_over_devices_or_nodes_is_refused(cli, slurm, root, swept):
    result = cli("train", "-m", "hydra/launcher=slurm", f"root={root}", swept)
    assert (result.status, slurm.jobs()) == (2, [])
    assert f"{swept.partition('=')[0]} is 1 and 2" in result.err


def test_containers_and_setup_lines(cli, slurm, root):
    common = [
        f"root={root}",
        "slurm.container.image='/images/a $(b).sqsh'",
        "slurm.container.mounts=[/data]",
        "slurm.setup=['touch set-up']",
    ]
    assert cli("submit", *common, "name=$(touch oops)").status == 0
    assert cli("submit", *common, "slurm.container.runtime=apptainer").status == 0
    here = os.getcwd()
    pyxis, apptainer = slurm.run_script(2), slurm.run_script(4)
    assert "--container-image=/images/a $(b).sqsh" in pyxis
    assert f"--container-mounts={root}:{root},{here}:{here},/data:/data" in pyxis
    assert "python" in pyxis
    assert apptainer[apptainer.index("apptainer") : apptainer.index("python")] == [
        "apptainer", "exec", "--nv", f"--bind={root}:{root}", f"--bind={here}:{here}",
        "--bind=/data:/data", "/images/a $(b).sqsh",
    ]  # fmt: skip
    assert "--nv" not in slurm.run_script(3)
    assert (slurm.folder / "set-up").exists()
    assert slurm.jobs()[1]["job-name"] == "asrflow-train-__touch_oops_"


@pytest.mark.parametrize(
    ("status", "state", "restarts", "requeues"),
    [
        ("75", "RUNNING", "1", True),
        ("75", "COMPLETING", "1", False),
        ("75", "RUNNING", "2", False),
        ("1", "RUNNING", "0", False),
    ],
)
def test_only_an_interrupted_job_requeues(cli, slurm, root, status, state, restarts, requeues):
    cli("submit", f"root={root}", "slurm.max_requeues=2")
    (slurm.folder / "state").write_text(state)
    slurm.run_script(2, SRUN_STATUS=status, SLURM_RESTART_COUNT=restarts, SLURM_JOB_ID="2")
    assert (slurm.folder / "controlled").exists() == requeues


def test_status_follows_a_submitted_run_which_is_never_queued_twice(cli, slurm, root):
    def status(queue):
        (slurm.folder / "queue").write_text(queue)
        (run,) = cli("status", "--json", f"root={root}").json["runs"]
        return run

    cli("submit", f"root={root}", "name=big")
    assert status("1|RUNNING|None\n2|PENDING|Dependency")["state"] == "preparing"
    assert cli("submit", "--json", f"root={root}", "name=big").json["job_id"] == "2"
    assert len(slurm.jobs()) == 2

    (submission,) = Submission.all_in(root)
    submission.record(train_key="ab" * 8)
    waiting = {"name": "big", "job_id": "2", "state": "pending", "detail": "Resources"}
    assert status("2|PENDING|Resources").items() >= waiting.items()
    unfinished_run(root, "ab" * 8)
    running = {"state": "running", "step": 1200, "val_wer": 0.25, "seconds_left": 9000}
    assert status("2|RUNNING|None").items() >= running.items()
    assert status("")["state"] == "stopped"

    assert cli("submit", "--json", f"root={root}", "name=big").json["job_id"] == "4"
    submission.record(state="failed", error="the disk is full")
    assert "job 3, failed: the disk is full" in cli("status", f"root={root}").out


def unfinished_run(root, key):
    folder = RunFolder(root / "runs" / key)
    write_json(folder.job_file, {"name": "big", "trainer": {"max_steps": 5000}})
    folder.write_progress(RunProgress(1200, 5000, 3.0, 0.25, 9000))


def test_status_tells_a_live_local_run_from_a_dead_one(cli, root):
    root.mkdir()
    assert cli("status", f"root={root}").out == "No unfinished runs.\n"
    unfinished_run(root, key := "cd" * 8)
    with lease(Store(root).lock_folder("train", key), "training"):
        row = cli("status", f"root={root}").out.splitlines()[1]
    assert " ".join(row.split()).startswith(f"big {key} - running 1,200 of 5,000 25.00 % 2.5 h")
    assert cli("status", "--follow", "--json", f"root={root}").json["runs"][0]["state"] == "stopped"


def test_a_job_is_json_and_starts_at_the_fixed_entry_point(cli, slurm, root):
    folder = Path(cli("submit", f"root={root}", "--export", "--json").json["path"])
    assert {path.suffix for path in folder.iterdir()} == {".json", ".sh"}
    assert read_json(folder / "work.json")["targets"] == ["train", "lm", "evaluate", "export"]
    for job, part in ((1, "prepare"), (2, "train")):
        assert slurm.run_script(job)[-4:] == ["-m", "asrflow.slurm", part, str(folder)]


def test_labelling_is_one_task_with_the_gpus_of_a_node(slurm, root, tmp_path):
    work = Work.of("label", [str(tmp_path), f"root={root}", "trainer.devices=4"], str(MODEL))
    [submission] = submit([QueuedRun(compose_config(work.overrides), work)])
    [job] = slurm.jobs()
    assert (job["ntasks-per-node"], job["gpus-per-node"], job["cpus-per-task"]) == ("1", "4", "32")
    assert submission.read_run().new_run().config.label.paths == [str(tmp_path)]
