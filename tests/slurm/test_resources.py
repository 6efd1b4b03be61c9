"""The size of a job, from what Slurm says of its nodes."""

import pytest

from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config
from asrflow.slurm.client import gpus_in, node_kinds
from asrflow.slurm.resources import for_training


@pytest.fixture(scope="module")
def config():
    return compose_config([])


@pytest.fixture
def size(slurm, config):
    def on_nodes(gres, most_cores="UNLIMITED", devices="auto", **settings):
        (slurm.folder / "nodes").write_text(f"gpu*|128|{most_cores}|infinite|{gres}|n[1-2]\n")
        trainer = config.trainer.model_copy(update={"devices": devices})
        job = for_training(trainer, config.slurm.model_copy(update=settings), node_kinds(None))
        return job.gpu_type, job.gpus_per_node, job.cpus_per_task

    return on_nodes


def test_a_job_asks_only_for_cores_that_it_can_have(size, slurm):
    assert size("gpu:8") == (None, 8, 16)  # scontrol fails
    assert size("gpu:8", most_cores=96) == (None, 8, 12)
    described = slurm.folder / "node-n[1-2]"
    described.write_text("NodeName=n1 CPUAlloc=0 CPUTot=128\n")
    assert size("gpu:8") == (None, 8, 16)
    described.write_text("CPUAlloc=0 CPUEfctv=124 CPUTot=128\nCPUAlloc=0 CPUEfctv=112 CPUTot=128\n")
    assert size("gpu:8") == (None, 8, 14)


def test_mig_slices_are_not_counted_as_gpus(size):
    mixed = "gpu:a100:3(S:0),gpu:1g.5gb:7(S:1)"
    assert size(mixed) == ("a100", 3, 42)
    assert size(mixed, gpu_type="1g.5gb") == ("1g.5gb", 1, 12)
    assert size("gpu:nvidia_a100_3g.20gb:8") == (None, 1, 16)
    with pytest.raises(UserError, match="MIG slices"):
        size(mixed, devices=2, gpu_type="1g.5gb")


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("gpu", {"": 1}),
        ("gpu:4(S:0,1)", {"": 4}),
        ("gpu:h100", {"h100": 1}),
        ("lscratch:100,gres/gpu:2080ti:2", {"2080ti": 2}),
        ("gpu:3090:2,gpu:v100:no_consume:4", {"3090": 2, "v100": 4}),
        ("gpu:no_consume:4", {"": 4}),
        ("gpumem:40G,shard:a100:32,gpu_cc:80", {}),
        ("(null)", {}),
    ],
)
def test_gpus_among_generic_resources(gres, gpus):
    assert gpus_in(gres) == gpus
