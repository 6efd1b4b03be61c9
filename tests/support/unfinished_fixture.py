"""Writes a workspace with work in progress, which later releases must be able to finish.

It holds a finished model (`first`), a run that SIGTERM stopped (`stopped`), a training that waits
in Slurm's queue (`queued`), and a sweep of `evaluate --from first` with one trial done and one
queued. The code of the release writes it, from a checkout of commit 0e10ee6 in OLD:

    PYTHONPATH=OLD/workflows:OLD python -P tests/support/unfinished_fixture.py \\
        /tmp/example tests/fixtures/format_1_unfinished
"""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from asrflow.api import Workspace
from asrflow.base.bundle import CONF_DIR
from asrflow.cli.main import main as asrflow
from tests.support.format_fixture import forget_this_machine, write_corpus
from tests.support.small_corpus import SMALL_MODEL

_BUSY_SLURM = {
    "sinfo": "echo 'cpu*|4|1:00:00|(null)'",
    "squeue": 'sed "s/$/|PENDING|Priority/" jobs',
    "sbatch": 'n=$(($(wc -l <jobs) + 1)); echo $n >>jobs; echo "Submitted batch job $n"',
    "srun": "false",
}


def stop_a_training(*words, after_steps):
    from torch.optim.optimizer import register_optimizer_step_post_hook

    steps = itertools.count(1)

    def count(*_):
        if next(steps) == after_steps:
            signal.raise_signal(signal.SIGTERM)

    with register_optimizer_step_post_hook(count):
        assert asrflow(["train", *words]) == 128 + signal.SIGTERM


def put_slurm_on_the_path(folder):
    (folder / "jobs").touch()
    for name, body in _BUSY_SLURM.items():
        (folder / name).write_text(f"#!/bin/sh\ncd {folder}\n{body}\n")
        (folder / name).chmod(0o755)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def leave_a_sweep_waiting(root):
    words = ["evaluate", "-m", "--from", "first", "hydra/launcher=slurm", f"root={root}"]
    command = [sys.executable, "-m", "asrflow", *words, "decoding=greedy,beam_lm"]
    with subprocess.Popen(command) as sweep:
        while len(list(root.glob("slurm/*/jobs.json"))) < 2:
            assert sweep.poll() is None
            time.sleep(0.1)
        sweep.kill()


def forget_host_and_paths(root):
    [run] = root.glob("runs/*")
    shutil.rmtree(run / "tensorboard")
    (run / "train.log").unlink()
    for path in (run / "progress.json", *root.glob("slurm/*/*.sh"), *root.glob("sweeps/*/*.yaml")):
        text = path.read_text().replace(sys.executable, "/usr/bin/python3")
        text = text.replace(str(CONF_DIR), "/usr/src/asrflow/conf")
        path.write_text(text.replace(f'"{socket.gethostname()}"', '"example"'))


def main(place, destination):
    place.mkdir()
    os.chdir(place)
    try:
        workspace = Workspace(root := place / "workspace")
        job = [*write_corpus(place / "data"), *SMALL_MODEL, f"root={root}"]
        job += ["trainer.threads=1", "model.preprocessor.features=16"]
        workspace.train(*job, "name=first")
        longer = ["trainer.max_steps=10", "trainer.val_check_interval=4"]
        stop_a_training(*job, *longer, "name=stopped", after_steps=6)
        with tempfile.TemporaryDirectory() as commands:
            put_slurm_on_the_path(Path(commands))
            assert asrflow(["submit", *job, "seed=1", "name=queued"]) == 0
            leave_a_sweep_waiting(root)
        for artifact in workspace.artifacts():
            forget_this_machine(artifact)
        forget_host_and_paths(root)
        passing = shutil.ignore_patterns("cache", ".locks", ".uses", ".submission_file_*")
        shutil.copytree(place, destination, symlinks=True, ignore=passing)
    finally:
        shutil.rmtree(place)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
