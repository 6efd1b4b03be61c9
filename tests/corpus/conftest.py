import pytest

from tests.support.corpora import merge_in, write_corpus


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def merge(tmp_path, root):
    """Merge with a dev set of its own, so that none is cut, and with no limit on broken rows."""
    dev = write_corpus(tmp_path / "held" / "held.json", rows=1)

    def run(train, **settings):
        return merge_in(root, **{"train": train, "dev": dev, "max_bad_fraction": 1} | settings)

    return run
