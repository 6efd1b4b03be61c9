"""Writes the small workspace that later releases must go on reading.

    python -m tests.support.format_fixture /tmp/example tests/fixtures/format_1

The first folder, which is removed again, is the path that the records will hold. A fixture is
never written anew once its format is released: a new format gets a new folder.
"""

import json
import shutil
import sys
from pathlib import Path

from asrflow.api import Workspace
from asrflow.base.bundle import DEMO_DIR
from asrflow.io.rows import read_rows
from tests.support.small_corpus import SMALL_MODEL
from tests.support.toy_store import rewrite_record

_ROWS = {"train": ("train_home", 2), "dev": ("dev", 1), "test": ("test", 1)}
_HARDWARE = {"host": "example", "platform": "Linux", "processor": "x86_64"}


def write_corpus(folder):
    folder.mkdir(parents=True)
    for split, (source, count) in _ROWS.items():
        rows = sorted(read_rows(DEMO_DIR / f"{source}.json"), key=lambda row: row.duration)
        with (folder / f"{split}.json").open("w") as manifest:
            for number, row in enumerate(rows[:count]):
                clip = Path(shutil.copy(row.audio_filepath, folder / f"{split}{number}.ogg"))
                print(json.dumps({"audio_filepath": clip.name, "text": row.text}), file=manifest)
        yield f"corpus.{split}={folder / split}.json"


def forget_this_machine(artifact):
    """Logs name the host and the folders of its packages."""
    shutil.rmtree(artifact.path / "tensorboard", ignore_errors=True)
    for log in artifact.path.glob("*.log"):
        log.unlink()
    record = artifact.record
    files = {
        name: each for name, each in record["files"].items() if (artifact.path / name).exists()
    }
    rewrite_record(artifact.path, files=files, git=None, hardware=record["hardware"] | _HARDWARE)


def main(place, destination):
    place.mkdir()
    try:
        workspace = Workspace(place / "workspace")
        settings = ["name=first", "trainer.threads=1", "model.preprocessor.features=16"]
        workspace.train(*write_corpus(place / "data"), *SMALL_MODEL, *settings)
        workspace.lm()
        for artifact in workspace.artifacts():
            forget_this_machine(artifact)
        passing = shutil.ignore_patterns("cache", "runs", ".locks", ".uses")
        shutil.copytree(place, destination, symlinks=True, ignore=passing)
    finally:
        shutil.rmtree(place)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
