import pytest

from asrflow.acoustic import diagnostics
from asrflow.acoustic.training.distributed.environment import (
    Place,
    launched_process,
    master_address,
)
from asrflow.acoustic.training.distributed.launch import run_training
from asrflow.acoustic.training.distributed.placement import ranks_for_each_process
from asrflow.base.errors import UserError
from tests.support.training import frozen_job, small_job

# Task 11 of 16, on the second of two nodes.
SLURM_STEP = {
    "SLURM_JOB_ID": "4711", "SLURM_STEP_ID": "0", "SLURM_PROCID": "11", "SLURM_LOCALID": "3",
    "SLURM_STEP_NUM_TASKS": "16", "SLURM_STEP_NUM_NODES": "2",
}  # fmt: skip
ENROOT_HOOK = {"RANK": "11", "WORLD_SIZE": "16", "LOCAL_RANK": "3"}
TORCHRUN = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return frozen_job(*small_job(tmp_path_factory.mktemp("job")))


@pytest.fixture
def ranks(job):
    def in_all(place, gpus, seconds=10_000, **settings):
        parts = {
            "trainer": job.trainer.model_copy(update=settings),
            "batch": job.batch.model_copy(update={"seconds": seconds}),
        }
        return place.count * ranks_for_each_process(job.model_copy(update=parts), place, gpus)

    return in_all


@pytest.fixture
def environment(monkeypatch):
    for name in ("MASTER_ADDR", "MASTER_PORT", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return lambda variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


def test_auto_takes_every_visible_gpu_or_one_for_each_process(ranks, capsys):
    assert ranks(Place(), gpus=0) == 1
    assert ranks(Place(), gpus=4) == ranks(Place(), gpus=4, devices=-1) == 4
    assert ranks(Place(count=2, nodes=2), gpus=2) == 4
    assert ranks(Place(count=4, nodes=2), gpus=8) == 4
    assert "GPUs" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("place", "settings", "expected", "message"),
    [
        (Place(), {}, 4, "on 4 of 8 GPUs: a step of 1000 s keeps about 4 busy"),
        (Place(count=2, nodes=2), {}, 4, "on 4 of 16 GPUs"),
        (Place(count=8), {}, 8, "on 8 GPUs, though"),
        (Place(), {"devices": -1}, 8, "on 8 GPUs, though"),
        (Place(), {"devices": 6}, 6, "on 6 GPUs, though"),
    ],
)
def test_auto_takes_no_more_gpus_than_the_batch_feeds(
    ranks, capsys, place, settings, expected, message
):
    assert ranks(place, gpus=8, seconds=1000, **settings) == expected
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("place", "gpus", "settings", "message"),
    [
        (Place(), 2, {"devices": 4}, "sees 2"),
        (Place(count=2), 1, {}, "--gpus-per-node"),
        (Place(count=2), 0, {"devices": 3}, "started 2 times"),
        (Place(count=2, nodes=2), 0, {"num_nodes": 3}, "started on 2"),
    ],
)
def test_a_launch_that_does_not_fit_is_refused(ranks, place, gpus, settings, message):
    with pytest.raises(UserError, match=message):
        ranks(place, gpus, **settings)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, Place(11, 16, 3, 2)),
        ({"SLURM_STEP_ID": "4294967290"}, None),
        ({"SLURM_PTY_PORT": "40000", **ENROOT_HOOK}, None),
        (TORCHRUN, Place(1, 2, 1, 1)),
    ],
)
def test_a_shell_in_an_allocation_is_no_launched_process_and_torchrun_outranks_srun(
    environment, more, expected
):
    environment(SLURM_STEP | more)
    assert launched_process() == expected


def test_under_enroots_pytorch_hook_each_task_is_one_rank(ranks, environment):
    environment(SLURM_STEP | ENROOT_HOOK)
    assert ranks(launched_process(), gpus=8, num_nodes=2) == 16
    environment({"SLURM_STEP_NUM_TASKS": "8", "WORLD_SIZE": "8", "SLURM_STEP_NUM_NODES": "1"})
    assert ranks(launched_process(), gpus=8) == 8


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("gpu[07-09,12],big3", "gpu07"), ("a,b[1-2]", "a"), ("r[1,4]n[03-04].ib", "r1n03.ib")],
)
def test_the_tasks_of_a_step_meet_on_its_first_node_at_a_port_of_their_own(
    environment, nodes, first
):
    environment(SLURM_STEP | {"SLURM_STEP_NODELIST": nodes})
    host, port = master_address(launched_process())
    assert host == first
    for other in ({"SLURM_JOB_ID": "4712"}, {"SLURM_STEP_ID": "1"}):
        environment(SLURM_STEP | other)
        assert master_address(launched_process())[1] != port


@pytest.fixture
def driver_says(monkeypatch, tmp_path, environment):
    monkeypatch.setattr(diagnostics, "count_gpus", lambda: 0)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def install(answer):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{answer}\\n'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("answer", "variables", "sign"),
    [
        (r"535.104.05\n535.104.05", {}, "has 2 GPUs under NVIDIA driver 535.104.05"),
        ("Failed to initialize NVML: Driver/library version mismatch", {}, "needs a reboot"),
        ("", {"SLURM_STEP_GPUS": "0,1"}, "Slurm has granted GPUs 0,1"),
    ],
)
def test_gpus_that_torch_cannot_use_are_no_reason_to_train_on_the_cpu(
    job, driver_says, environment, answer, variables, sign
):
    driver_says(answer)
    environment(variables)
    trainer = job.trainer.model_copy(update={"accelerator": "auto"})
    with pytest.raises(UserError, match=f"{sign}.*make install.*trainer.accelerator=cpu"):
        run_training(job.model_copy(update={"trainer": trainer}))


def test_the_cpu_is_taken_when_it_is_asked_for_or_there_is_no_gpu(driver_says, environment):
    driver_says("No devices were found")
    assert diagnostics.usable_gpus("auto") == 0
    driver_says("535.104.05")
    assert diagnostics.usable_gpus("cpu") == 0
    environment({"CUDA_VISIBLE_DEVICES": ""})
    assert diagnostics.usable_gpus("auto") == 0
