"""A cluster with GPUs, which a few scripts play."""

import os
import shlex
import subprocess

import pytest

NODES = """\
gpu*|128|UNLIMITED|2-00:00:00|gpu:a100:8(S:0-1),shard:a100:32|a[1-4]
gpu*|32|UNLIMITED|2-00:00:00|gpu:v100:4(S:0,1)|v1
cpu|48|UNLIMITED|30:00|(null)|c[1-9]
"""
COMMANDS = {
    "sinfo": "cat nodes",
    "squeue": 'case "$*" in *%r) echo "$@" >> asked; cat queue ;; *) cat state ;; esac',
    "sbatch": """grep -q account=unpaid "$1" && { echo "Invalid account" >&2; exit 1; }
        grep -q nodes=99 "$1" && { echo "Node count specification invalid" >&2; exit 1; }
        test -f full && test -f job-2 && { echo "QOSMaxSubmitJobPerUserLimit" >&2; exit 1; }
        n=$(($(ls | grep -c '^job-') + 1)); cp "$1" job-$n; echo "Submitted batch job $n" """,
    "srun": 'printf "%s\\n" "$@" > srun-words; exit "${SRUN_STATUS:-0}"',
    "scancel": 'echo "$@" > cancelled',
    "scontrol": 'case "$*" in *show*) cat "node-$4" ;; *) echo "$@" > controlled ;; esac',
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
