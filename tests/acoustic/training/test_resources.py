"""What a run takes, and refusing one that cannot fit."""

import shutil
from types import SimpleNamespace

import psutil
import pytest

from asrflow.acoustic.training import resources
from asrflow.base.errors import UserError
from asrflow.base.memory import usable_memory
from tests.support.training import small_job, train_stage

PARAKEET = ("network.encoder.d_model=1024", "network.encoder.n_layers=24", "optim.name=adamw")


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/job/step", {"job/memory.max": 3000, "job/step/memory.max": "max"}),
        ("5:cpu:/a\n4:memory:/docker/a\n0::/", {"memory/memory.limit_in_bytes": 3000}),
    ],
)
def test_the_limit_of_any_enclosing_cgroup_counts(tmp_path, listing, files):
    swap = psutil.swap_memory().total
    assert usable_memory(tmp_path) == psutil.virtual_memory().total + swap
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert usable_memory(tmp_path) == 3000 + swap


def test_the_sizes_are_those_of_nemos_matrices(job_with, model_with):
    from asrflow.acoustic.training.transforms.low_rank import low_rank, low_rank_weights

    model, sizes = model_with(), resources._Sizes.of(job_with("trainer.lora_rank=3"))
    assert 0.9 < sizes.model / sum(weight.nbytes for weight in model.layers.parameters()) <= 1
    with low_rank(model.layers, 3, seed=0):
        assert sizes.trained == sum(weight.nbytes for weight in low_rank_weights(model.encoder))


def test_8_gb_hold_a_parakeet_with_low_rank_weights_or_a_gpu(job_with, monkeypatch):
    monkeypatch.setattr(resources, "usable_memory", lambda: 8 * 10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1e12, free=6e9))
    resources.require_room(job_with(*PARAKEET, "trainer.lora_rank=16"), on_gpu=False)
    with pytest.raises(UserError, match=r"at least 10.2GB of memory, .* may have 8.00GB"):
        resources.require_room(job_with(*PARAKEET), on_gpu=False)
    with pytest.raises(UserError, match=r"at least 14.5GB of disk"):
        resources.require_room(job_with(*PARAKEET), on_gpu=True)


def test_plan_gives_the_needs_and_train_refuses(cli, tmp_path, monkeypatch):
    job = small_job(tmp_path)
    assert "of memory on a CPU, and up to" in cli("plan", "--exact", *job).out
    monkeypatch.setattr(resources, "usable_memory", lambda: 10**8)
    with pytest.raises(UserError, match="this process may have 100MB"):
        train_stage(*job)
