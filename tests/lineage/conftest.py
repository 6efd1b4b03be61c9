import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from asrflow.api import Workspace
from tests.support.small_corpus import SMALL_MODEL, SmallCorpus


@dataclass(frozen=True)
class SmallWorkspace:
    root: Path
    corpus: SmallCorpus
    made: dict

    @property
    def words(self):
        return [f"root={self.root}", *self.corpus.overrides, *SMALL_MODEL]


@pytest.fixture(scope="session")
def _small_workspace_and_copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "live"
    corpus = SmallCorpus.write(folder / "data")
    made = Workspace(folder / "workspace").train(
        *corpus.overrides, *SMALL_MODEL, "trainer.threads=1"
    )
    copy = shutil.copytree(folder, folder.with_name("copy"), symlinks=True)
    return SmallWorkspace(folder / "workspace", corpus, made), copy


@pytest.fixture
def small_workspace(_small_workspace_and_copy):
    """A scored model and its corpus, put back in the same place as they were after each test."""
    workspace, copy = _small_workspace_and_copy
    yield workspace
    shutil.rmtree(workspace.root.parent)
    shutil.copytree(copy, workspace.root.parent, symlinks=True)
