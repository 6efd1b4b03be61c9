"""Which torch `make` installs, with scripts in the place of pip and nvidia-smi."""

import shutil
import subprocess

import pytest

from tests.conftest import REPOSITORY

CUDA_12 = "https://download.pytorch.org/whl/cu126"
CPU = "https://download.pytorch.org/whl/cpu"
PYTHON = """shift 3
case "$1 $2" in
  "install torch=="*) test ! -f offline && touch has-torch && shift 2 && echo "$@" >> torch-calls ;;
esac"""
TOOLS = ("make", "sh", "cat", "grep", "head", "sort", "tail", "touch", "tr")


class Checkout:
    def __init__(self, folder):
        self.folder = folder
        for name in ("scripts", "bin", ".venv/bin"):
            (folder / name).mkdir(parents=True)
        for name in ("Makefile", "pyproject.toml", "constraints.txt", "scripts/install.sh"):
            shutil.copy(REPOSITORY / name, folder / name)
        for tool in TOOLS:
            (folder / "bin" / tool).symlink_to(shutil.which(tool))
        for name, body in {"python": PYTHON, "pip": "", "asrflow": ""}.items():
            self.script(f".venv/bin/{name}", body)

    def script(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def has_gpus(self, driver, capabilities):
        """Without capabilities, it is a driver that does not know that field."""
        second = f"printf '%s\\n' {capabilities}" if capabilities else "echo 'Not valid'; exit 2"
        self.script("bin/nvidia-smi", f"case $1 in *driver*) echo {driver};; *) {second};; esac")

    def run(self, *words):
        env = {"PATH": str(self.folder / "bin")}
        return subprocess.run(["make", *words], cwd=self.folder, env=env, capture_output=True)

    def make(self, *words):
        """The options of each `pip install torch`."""
        (calls := self.folder / "torch-calls").write_text("")
        assert (done := self.run(*words)).returncode == 0, done.stderr
        return calls.read_text().splitlines()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    ("driver", "capabilities", "options"),
    [
        ("580.65.06", "7.5 12.0", ""),
        ("580.65.06", "9.0 7.0", f"--index-url {CUDA_12}"),
        ("525.60.13", "9.0", f"--index-url {CUDA_12}"),
        ("NVIDIA-SMI has failed", "", ""),
    ],
)
def test_torch_suits_the_driver_and_the_cards(checkout, driver, capabilities, options):
    checkout.has_gpus(driver, capabilities)
    assert checkout.make("install") == [options]


@pytest.mark.parametrize(("driver", "capabilities"), [("470.82", ""), ("570.86", "9.0 10.0")])
def test_a_driver_that_no_torch_suits_is_refused(checkout, driver, capabilities):
    checkout.has_gpus(driver, capabilities)
    done = checkout.run("install")
    assert done.returncode
    assert not (checkout.folder / "has-torch").exists()
    assert driver.encode() in done.stderr
    assert b"Update the" in done.stderr
    assert checkout.make("train", f"TORCH_INDEX={CPU}") == [f"--index-url {CPU}"]


def test_only_make_install_replaces_torch_and_only_when_another_is_asked_for(checkout):
    assert checkout.make("train") == [""]
    assert checkout.make("install", f"TORCH_INDEX={CPU}") == [
        f"--force-reinstall --index-url {CPU}"
    ]
    assert checkout.make("install") == []

    checkout.has_gpus("550.54", "8.0")
    assert checkout.make("train") == []
    assert checkout.make("-W", "constraints.txt", "train") == [f"--index-url {CPU}"]
    (checkout.folder / "offline").touch()
    assert checkout.run("install").returncode
    (checkout.folder / "offline").unlink()
    assert checkout.make("install") == [f"--force-reinstall --index-url {CUDA_12}"]
    assert checkout.make("install") == []


def test_the_torch_of_an_installed_nemo_is_left_alone(checkout):
    (checkout.folder / ".venv/existing-torch.txt").touch()
    checkout.has_gpus("470.82", "")
    assert checkout.make("install") == []
    assert b"TORCH_INDEX is ignored" in checkout.run("install", f"TORCH_INDEX={CPU}").stderr
    assert not (checkout.folder / "has-torch").exists()


def test_a_benchmark_gets_the_arguments_that_it_takes(checkout):
    checkout.script(".venv/bin/python", 'echo "$@"')
    words = ["-s", "-o", "install", "bench", "BENCH=recipe lm training", "TRAIN=a", "ARGS=seed=1"]
    lines = checkout.run(*words).stdout.decode().splitlines()
    assert [line for line in lines if line.startswith("-m")] == [
        "-m benchmarks.recipe seed=1",
        "-m benchmarks.lm",
        "-m benchmarks.training corpus.train=[a] seed=1",
    ]
