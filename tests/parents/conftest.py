import shutil
from functools import cache

import pytest

from tests.parents.stand_ins import demo_texts, stand_in, write_pieces
from tests.support.small_corpus import SmallCorpus


@pytest.fixture(scope="session")
def parent_file(tmp_path_factory):
    """The `.nemo` file of a family's stand-in, whose tokenizer was made from the demo's text."""
    folder = tmp_path_factory.mktemp("parents")
    write_pieces(folder, demo_texts())

    @cache
    def file(family):
        stand_in(family, folder).save_to(folder / f"{family}.nemo")
        return folder / f"{family}.nemo"

    return file


@pytest.fixture(scope="module")
def workspace(trained, tmp_path_factory):
    """`root=` a copy of the shared workspace, in which the demo is merged already."""
    folder = tmp_path_factory.mktemp("parents") / "workspace"
    return f"root={shutil.copytree(trained.root, folder, symlinks=True)}"


@pytest.fixture(scope="session")
def few_clips(tmp_path_factory):
    """Do not change it."""
    return SmallCorpus.write(tmp_path_factory.mktemp("few_clips"))
