"""Fixtures for the whole suite. Each process pays for NeMo's import, so tests share this one."""

import json
import os
import secrets
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from asrflow.cli.main import main
from asrflow.config.compose import compose_config
from asrflow.export.riva.tools import FOLDER_VARIABLE
from asrflow.io.rows import SPLITS
from asrflow.pipeline.run import Run
from asrflow.store.artifact import RECORD_NAME, Artifact
from asrflow.store.integrity import describe_files
from tests.plugins.forbid_skips import NO_REAL_CORPORA
from tests.plugins.quick_hydra import remember_shipped_files
from tests.support.models import demo as demo_model
from tests.support.toy_store import rewrite_record

REPOSITORY = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture(scope="session", autouse=True)
def _quick_hydra():
    with pytest.MonkeyPatch.context() as patch:
        remember_shipped_files(patch)
        yield


@pytest.fixture
def cli(capfd):
    """Run `asrflow ARGUMENT...` in this process."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return CommandResult(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("ASRFLOW_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(NO_REAL_CORPORA)
    return folder.absolute()


@dataclass(frozen=True)
class Trained:
    root: Path
    overrides: list[str]
    merge: Artifact
    tokenizer: Artifact
    train: Artifact


def _trained(run, overrides):
    return Trained(run.config.root, overrides, *map(run.need, ("merge", "tokenizer", "train")))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A workspace with the default model of the demo. Copy it before changing it."""
    overrides = ["name=shared", "trainer.accelerator=cpu"]
    return _trained(demo_model.publish(tmp_path_factory.mktemp("shared"), *overrides), overrides)


@pytest.fixture(scope="session")
def an4_trained(tmp_path_factory, real_data):
    """A model trained on AN4 with the defaults. ASRFLOW_TEST_AN4_WORKSPACE keeps it."""
    root = os.environ.get("ASRFLOW_TEST_AN4_WORKSPACE") or tmp_path_factory.mktemp("an4")
    splits = (f"corpus.{split}={real_data / 'an4' / split}.json" for split in SPLITS)
    overrides = ["name=an4", *splits]
    return _trained(Run(compose_config([f"root={root}", *overrides])), overrides)


@pytest.fixture
def trained_copy(trained, tmp_path):
    """The root of a private copy of that workspace."""
    return Path(shutil.copytree(trained.root, tmp_path / "workspace", symlinks=True))


@pytest.fixture
def unfinished(request):
    """The root of a copy of a release's workspace in `fixtures/`, as if written in place."""
    fixture = REPOSITORY / "tests/fixtures" / getattr(request, "param", "format_1_unfinished")
    # A path as long as the recorded one keeps the offsets in pickles and in the row index true.
    written_in, place = b"/tmp/example", Path("/tmp", secrets.token_hex(4)[:7])
    shutil.copytree(fixture, place, symlinks=True)
    try:
        for path in place.rglob("*"):
            if path.suffix in (".json", ".jsonl", ".yaml", ".sh", ".pkl", ".pickle"):
                path.write_bytes(path.read_bytes().replace(written_in, bytes(place)))
        for record in place.glob(f"workspace/artifacts/*/*/{RECORD_NAME}"):
            files = describe_files(record.parent)["files"]
            del files[RECORD_NAME]
            rewrite_record(record.parent, files=files)
            if record.parts[-3] in ("align", "label"):
                # Their digests of the audio hold its old path, so its date has to vouch for it.
                rewrite_record(record.parent, created=datetime.now(UTC).isoformat())
        yield place / "workspace"
    finally:
        shutil.rmtree(place)


@pytest.fixture
def no_tools(monkeypatch, tmp_path):
    """A machine without the Riva tools."""
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "no tools"))
