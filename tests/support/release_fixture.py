"""Writes the small workspace that later releases must go on reading and finishing.

It holds a model (`first`) with an LM, an `align` and a `label` result and an export, a model tuned
from it (`tuned`), a run that SIGTERM stopped (`stopped`), and a training that waits in Slurm's
queue (`queued`). The code of the release writes it, from a checkout in RELEASE:

    PYTHONPATH=RELEASE/workflows:RELEASE python -P tests/support/release_fixture.py \\
        /tmp/example tests/fixtures/NAME

The first folder, which is removed again, is the path that the records will hold. A fixture is
never written anew: a new release gets a new folder.
"""

import itertools
import os
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

from asrflow.api import Workspace
from asrflow.base.bundle import CHECKOUT
from asrflow.base.files import read_json_lines
from asrflow.cli.main import main as asrflow
from asrflow.store.integrity import describe_files
from tests.support.small_corpus import SMALL_MODEL, SmallCorpus
from tests.support.toy_store import rewrite_record

_HARDWARE = {"host": "example", "platform": "Linux", "processor": "x86_64"}
_BUSY_SLURM = {
    "sinfo": "echo 'cpu*|4|4|1:00:00|(null)|1'",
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


def forget_this_machine(root, artifacts):
    """Logs name the host and the folders of its packages."""
    for folder in [*root.rglob("tensorboard")]:
        shutil.rmtree(folder)
    for log in [*root.rglob("*.log")]:
        log.unlink()
    for path in (*root.glob("runs/*/progress.json"), *root.glob("slurm/*/*.sh")):
        text = path.read_text().replace(sys.executable, "/usr/bin/python3")
        text = text.replace(str(CHECKOUT), "/usr/src/asrflow")
        path.write_text(text.replace(f'"{socket.gethostname()}"', '"example"'))
    for artifact in artifacts:
        files = describe_files(artifact.path)["files"]
        del files["artifact.json"]
        hardware = artifact.record["hardware"] | _HARDWARE
        rewrite_record(artifact.path, files=files, git=None, hardware=hardware)


def use_the_model(workspace, corpus):
    sentences = [row["text"] for row in read_json_lines(corpus.manifest("train"))]
    (text := corpus.folder / "sentences.txt").write_text("\n".join(sentences) + "\n")
    weights = ["decoding.lm_weight=0.5", "decoding.insertion_bonus=1"]
    workspace.evaluate("decoding=beam_lm", f"lm.text={text}", *weights)
    recording = corpus.folder / "clips" / "train0.ogg"
    recording.with_suffix(".txt").write_text(sentences[0])
    workspace.align(recording, "align.min_score=0")
    workspace.label(recording, "label.min_score=0", "decoding=greedy")
    workspace.export("export.decoder=greedy", "export.streaming_seconds=0", "decoding=greedy")


def main(place, destination):
    place.mkdir()
    os.chdir(place)
    try:
        workspace = Workspace(root := place / "workspace")
        corpus = SmallCorpus.write(place / "data", train=3, held_out=1, suffix="ogg")
        schedule = [word for word in SMALL_MODEL if not word.startswith("model.")]
        data = [*corpus.overrides, f"root={root}", "trainer.threads=1"]
        job = [*data, *SMALL_MODEL, "model.preprocessor.features=16"]
        workspace.train(*job, "name=first")
        use_the_model(workspace, corpus)
        workspace.train(*data, *schedule, "init_from=first", "name=tuned")
        longer = ["trainer.max_steps=10", "trainer.val_check_interval=4"]
        stop_a_training(*job, *longer, "name=stopped", after_steps=6)
        with tempfile.TemporaryDirectory() as commands:
            put_slurm_on_the_path(Path(commands))
            assert asrflow(["submit", *job, "seed=1", "name=queued"]) == 0
        forget_this_machine(root, workspace.artifacts())
        passing = shutil.ignore_patterns(".locks", ".uses")
        shutil.copytree(place, destination, symlinks=True, ignore=passing)
    finally:
        shutil.rmtree(place)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
