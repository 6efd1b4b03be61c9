"""The committed model of the demo, which spares the tests a training. To make it anew:

    python -m tests.support.models.demo /tmp/example

This runs `asrflow train` with the defaults in that workspace, and copies the result to FOLDER.
"""

import io
import json
import shutil
import sys
import tarfile
from pathlib import Path

from asrflow.api import Workspace
from asrflow.config.compose import compose_config
from asrflow.pipeline.run import Run

FOLDER = Path(__file__).resolve().parents[2] / "fixtures" / "demo_model"
MODEL = FOLDER / "model.nemo"


def publish(root, *overrides):
    """Leave the model where a finished training would, for the real train stage to publish."""
    workspace = Workspace(root)
    tokenizer = workspace.tokenizer(*overrides)["tokenizer"]
    assert (tokenizer.path / "tokenizer.model").read_bytes() == _packed_tokenizer(), (
        f"The demo's tokenizer is no longer that of {MODEL}. If the change is meant, make the "
        f"model anew: python -m {__name__} /tmp/example"
    )
    [key] = (step.key for step in workspace.plan(*overrides) if step.stage == "train")
    shutil.copytree(FOLDER, workspace.root / "runs" / key, dirs_exist_ok=True)
    run = Run(compose_config([f"root={root}", *overrides]))
    assert (run.need("train").path / MODEL.name).read_bytes() == MODEL.read_bytes()
    return run


def _packed_tokenizer():
    with tarfile.open(MODEL) as archive:
        [member] = (each for each in archive if each.name.endswith("tokenizer.model"))
        return archive.extractfile(member).read()


def save(artifact, root):
    FOLDER.mkdir(exist_ok=True)
    shutil.copyfile(artifact.path / "history.jsonl", FOLDER / "history.jsonl")
    (FOLDER / "result.json").write_text(json.dumps(artifact.metrics, indent=2) + "\n")
    with tarfile.open(artifact.path / MODEL.name) as original, tarfile.open(MODEL, "w") as copy:
        for member in filter(tarfile.TarInfo.isfile, original):
            content = original.extractfile(member).read()
            # NeMo's config names the folder that the tokenizer came from.
            if member.name.endswith(".yaml"):
                content = content.replace(bytes(root), b"/tmp/example")
            ownerless = tarfile.TarInfo(member.name)
            ownerless.size = len(content)
            copy.addfile(ownerless, io.BytesIO(content))


if __name__ == "__main__":
    workspace = Workspace(sys.argv[1])
    save(workspace.train("trainer.threads=1")["train"], workspace.root)
