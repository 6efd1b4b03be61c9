import pytest

from asrflow import doctor as health
from asrflow.acoustic.diagnostics import Driver, Gpu, TorchFacts
from asrflow.acoustic.training.distributed import launch
from asrflow.doctor import GB

A100 = Gpu("A100", 80 * GB, has_bf16=True, error=None)


def torch_with(*gpus):
    return TorchFacts("2.13.0", "13.0", gpus, "2.28.9", has_gloo=True)


@pytest.fixture(autouse=True)
def no_slurm(monkeypatch):
    monkeypatch.setattr(health, "has_slurm", lambda: False)


def test_doctor_reports_on_this_machine(cli, tmp_path):
    import torch

    checks = {c["name"]: c for c in cli("doctor", "--json", f"root={tmp_path}").json["checks"]}
    assert checks.keys() >= {"python", "lightning", "driver", "NCCL", "disk", "workspace"}
    assert checks["torch"]["found"].startswith(torch.__version__.partition("+")[0])
    assert checks["import NeMo"]["status"] == "ok"
    assert not list(tmp_path.iterdir())


def test_doctor_fails_on_a_workspace_that_cannot_be_written(cli, tmp_path):
    (tmp_path / "file").touch()
    result = cli("doctor", f"root={tmp_path / 'file' / 'below'}")
    assert result.status == 1
    assert "workspace: Choose a root=" in result.out


def test_packages_are_held_to_their_declared_ranges():
    declared = ["numpy<1", "not-a-package", "pydantic", "other; extra == 'dev'"]
    found = [(check.name, check.status) for check in health.check_packages(declared)]
    assert found == [("numpy", "warning"), ("not-a-package", "failed")]


@pytest.mark.parametrize(
    ("facts", "driver", "status", "found"),
    [
        (torch_with(A100), Driver("580.1", 1), "ok", "A100, 80 GB, bf16"),
        (torch_with(), Driver("470.1", 4), "failed", "the driver has 4, torch none"),
        (
            torch_with(Gpu("K80", GB, False, "no kernel")),
            Driver("1", 1),
            "failed",
            "K80: no kernel",
        ),
        (torch_with(), None, "warning", "none"),
    ],
)
def test_gpus_are_judged_against_the_driver(monkeypatch, facts, driver, status, found):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    *_, check = health.check_gpus(facts, driver)
    assert (check.status, check.found) == (status, found)


@pytest.mark.slow
def test_a_wrong_sum_fails_the_check(monkeypatch, tmp_path):
    faulty = "import torch; torch.distributed.all_reduce = lambda _: None"
    (tmp_path / "sitecustomize.py").write_text(faulty)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(launch, "count_gpus", lambda: 2)
    [check] = health.check_ranks(tmp_path)
    assert check.status == "failed"
    assert check.found.endswith("the sum is wrong")


def test_little_space_is_noticed():
    disks = [health.check_disk(free).status for free in (100 * GB, 2 * GB, GB // 10)]
    assert disks == ["ok", "warning", "failed"]
    assert "--shm-size" in health.check_shared_memory(64 << 20).remedy
