"""What `submit` asks of a cluster with GPUs, and how `status` follows it."""

import math
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from asrflow.acoustic.training.run_folder import RunFolder, RunProgress
from asrflow.base.files import read_json, write_json
from asrflow.config.compose import compose_config
from asrflow.pipeline.work import Work
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.slurm.record import QueuedRun, Submission
from asrflow.slurm.submit import submit
from asrflow.store.lease import lease
from asrflow.store.refs import resolve
from asrflow.store.store import Store
from tests.support.models.demo import MODEL
from tests.support.training import signal_during, small_job


def test_training_gets_its_size_from_trainer_and_the_other_stages_no_gpu(cli, slurm, root):
    result = cli(
        "submit", "--json", f"root={root}", "trainer.num_nodes=2", "trainer.devices=8",
        "slurm.cpu_partition=cpu", "slurm.constraint=ib", "hydra.launcher.account=speech",
        "+slurm.additional_parameters={exclusive:true,mail-type:END}",
    )  # fmt: skip
    assert [result.json[f"{job}job_id"] for job in ("prepare_", "", "evaluate_")] == ["1", "2", "3"]
    prepare, train, evaluate = slurm.jobs()
    assert train.items() >= {
        "nodes": "2", "ntasks-per-node": "8", "gpus-per-node": "8", "cpus-per-task": "16",
        "time": "1440", "signal": "USR2@120", "dependency": "afterok:1", "account": "speech",
        "requeue": "", "exclusive": "", "constraint": "ib",
    }.items()  # fmt: skip
    for job in (prepare, evaluate):
        assert job.items() >= {"nodes": "1", "partition": "cpu", "time": "30"}.items()
        assert job["mail-type"] == "END"
        assert not job.keys() & {"gpus-per-node", "exclusive", "constraint"}
    assert (evaluate["dependency"], evaluate["kill-on-invalid-dep"]) == ("afterok:2", "yes")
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
    result = cli("submit", f"root={root}", *overrides)
    assert ("takes all" in result.err) == (gpus is not None and tasks != "1")
    assert result.out.endswith("Cancel: scancel 1 2 3\n" if gpus else "Cancel: scancel 1 2\n")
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


def test_a_refused_third_job_takes_the_other_two_with_it(cli, slurm, root):
    (slurm.folder / "full").touch()
    assert "MaxSubmitJob" in cli("submit", f"root={root}").err
    assert (slurm.folder / "cancelled").read_text() == "1 2\n"
    assert Submission.all_in(root) == []


def test_decoding_on_a_gpu_gets_one_and_other_resources_do_not_displace_it(cli, slurm, root):
    further = "+slurm.additional_parameters={gres:lscratch:100,exclusive:true}"
    cli("submit", f"root={root}", "trainer.devices=4", "decoding.device=cuda", further)
    _, train, evaluate = slurm.jobs()
    assert (train["gres"], train["gpus-per-node"]) == ("lscratch:100", "4")
    assert (evaluate["gpus-per-node"], evaluate["ntasks-per-node"]) == ("1", "1")
    assert "exclusive" not in evaluate


def test_a_hub_model_is_fetched_before_the_job_starts(cli, slurm, root, trained, monkeypatch):
    model = trained.train.path / "model.nemo"
    monkeypatch.setattr("asrflow.acoustic.published.hub._download", lambda *_: model)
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
    prepare, train, evaluate = slurm.jobs()
    assert (train["ntasks-per-node"], evaluate.get("gres")) == ("4", None)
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
        "slurm.setup=['touch set-up','export A=\"x y\" PATH=$PATH:/opt; B=1; export B']",
        "slurm.srun_args=['--cpu-bind=none']",
    ]
    assert cli("submit", *common, "name=$(touch oops)").status == 0
    assert cli("submit", *common, "slurm.container.runtime=apptainer").status == 0
    here = os.getcwd()
    pyxis, apptainer = slurm.run_script(2), slurm.run_script(5)
    assert "--container-image=/images/a $(b).sqsh" in pyxis
    assert f"--container-mounts={root}:{root},{here}:{here},/data:/data" in pyxis
    assert "--container-env=A,B" in pyxis
    for words in (pyxis, apptainer):
        assert words[words.index("python") + 1] == "-s"
        assert "--export=ALL,PYTHONNOUSERSITE=1" in words
    assert apptainer[apptainer.index("apptainer") - 1] == "--cpu-bind=none"
    assert apptainer[apptainer.index("apptainer") : apptainer.index("python")] == [
        "apptainer", "exec", "--nv", f"--bind={root}:{root}", f"--bind={here}:{here}",
        "--bind=/data:/data", "/images/a $(b).sqsh",
    ]  # fmt: skip
    assert "--nv" not in slurm.run_script(4)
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
    assert len(slurm.jobs()) == 3

    (submission,) = Submission.all_in(root)
    submission.record(train_key="ab" * 8)
    waiting = {"name": "big", "job_id": "2", "state": "pending", "detail": "Resources"}
    assert status("2|PENDING|Resources").items() >= waiting.items()
    unfinished_run(root, "ab" * 8)
    running = {"state": "running", "step": 1200, "val_wer": 0.25, "seconds_left": 9000}
    assert status("2|RUNNING|None").items() >= running.items()
    assert status("")["state"] == "stopped"

    assert cli("submit", "--json", f"root={root}", "name=big").json["job_id"] == "5"
    submission.record(state="failed", error="the disk is full")
    assert "job 4, failed: the disk is full" in cli("status", f"root={root}").out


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
    for job, part in enumerate(["prepare", "train --model-only", "evaluate"], 1):
        words = slurm.run_script(job)
        assert words[words.index("-m") :] == ["-m", "asrflow.slurm", *part.split(), str(folder)]


def run_job(monkeypatch, slurm, job):
    """In this process. Returns the exit status."""
    words = slurm.run_script(job)
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:  # noqa: PT012
        patch.setenv("SLURM_JOB_ID", str(job))
        patch.setattr(sys, "argv", words[words.index("-m") + 1 :])
        runpy.run_module("asrflow.slurm", run_name="__main__")
    return ended.value.code


@pytest.mark.slow
def test_the_gpus_are_left_once_the_model_is_published(
    cli, slurm, trained, trained_copy, monkeypatch
):
    def status(queue):
        (slurm.folder / "queue").write_text(queue)
        (run,) = cli("status", "--json", f"root={trained_copy}").json["runs"]
        return run["state"], run["job_id"]

    words = [f"root={trained_copy}", "name=shared", "decoding.max_seconds=3"]
    scores = Store(trained_copy).folders("evaluate")
    cli("submit", *words)
    assert not run_job(monkeypatch, slurm, 1)
    assert not run_job(monkeypatch, slurm, 2)
    assert Store(trained_copy).folders("evaluate") == scores
    assert status("3|PENDING|Priority") == ("pending", "3")
    assert status("3|RUNNING|None") == ("evaluating", "3")
    assert status("") == ("stopped", "3")

    assert cli("submit", *words).out.endswith("Cancel: scancel 4\n")
    assert not slurm.jobs()[3].keys() & {"gpus-per-node", "dependency"}
    # The job scores the model that was published, whatever the config would train by now.
    (submission,) = Submission.all_in(trained_copy)
    write_json(file := submission.folder / "config.json", read_json(file) | {"seed": 9})
    assert not run_job(monkeypatch, slurm, 4)
    assert status("") == ("finished", "4")
    assert submission.outcome().built == ("evaluate",)
    assert cli("train", "--json", *words).json["evaluate"]["reused"]

    monkeypatch.setattr(EvaluationMetrics, "primary", lambda *_: 0.2)
    write_json(file, read_json(file) | {"require": {"max_wer": 0.1, "as_good_as": None}})
    assert run_job(monkeypatch, slurm, 4) == 3
    assert "above require.max_wer=0.1" in submission.outcome().error


@pytest.mark.slow
def test_a_requeued_job_finishes_its_run_though_the_rules_of_auto_have_changed(
    cli, slurm, tmp_path, monkeypatch
):
    words = small_job(tmp_path, "trainer.max_steps=4", "slurm.partition=cpu")
    cli("submit", *words)
    [submission] = Submission.all_in(tmp_path / "workspace")
    assert not run_job(monkeypatch, slurm, 1)
    with signal_during(2):
        assert run_job(monkeypatch, slurm, 2)
    monkeypatch.setattr("asrflow.config.recipe._SPEC_AUGMENT", ((math.inf, (1, 3, 1)),))
    assert not run_job(monkeypatch, slurm, 2)
    model = resolve(Store(tmp_path / "workspace"), "train/latest")
    assert (model.key, model.metrics["resumed_from_step"]) == (submission.outcome().train_key, 2)
    assert submission.outcome().state == "finished"


def test_squeue_is_asked_rarely_and_about_the_owners_jobs(cli, slurm, root, monkeypatch):
    cli("submit", f"root={root}")
    (submission,) = Submission.all_in(root)
    # As an earlier release wrote it.
    jobs = {"prepare": "1", "train": "2", "prepare_folder": submission.folder.name}
    write_json(submission.folder / "jobs.json", jobs)
    (slurm.folder / "queue").write_text("1|RUNNING|None\n2|PENDING|Dependency")
    seconds = [0]

    def sleep(pause):
        seconds[0] += pause
        if seconds[0] >= 3600:
            submission.record(state="finished")

    clock = SimpleNamespace(sleep=sleep, monotonic=lambda: seconds[0])
    monkeypatch.setattr("asrflow.cli.commands.runs.time", clock)
    monkeypatch.setattr("asrflow.slurm.status.time", clock)
    assert cli("status", "-f", "--json", f"root={root}").json["runs"][0]["state"] == "finished"
    asked = (slurm.folder / "asked").read_text().splitlines()
    assert (seconds, 30 < len(asked) < 60) == ([3600], True)
    assert all(f"--user={os.getuid()} " in line for line in asked)


def test_labelling_is_one_task_with_the_gpus_of_a_node(slurm, root, tmp_path):
    work = Work.of("label", [str(tmp_path), f"root={root}", "trainer.devices=4"], str(MODEL))
    [submission] = submit([QueuedRun(compose_config(work.overrides), work)])
    [job] = slurm.jobs()
    assert (job["ntasks-per-node"], job["gpus-per-node"], job["cpus-per-task"]) == ("1", "4", "32")
    assert submission.read_run().new_run().config.label.paths == [str(tmp_path)]
