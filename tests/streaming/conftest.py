"""Cache-aware models with random weights, whose every frame depends on all that it can see."""

import pytest

from tests.support.export import CACHE_AWARE, small_conformer


@pytest.fixture(scope="session")
def make_cache_aware(tmp_path_factory):
    def make(**encoder):
        encoder = CACHE_AWARE | {"n_layers": 2} | encoder
        folder = tmp_path_factory.mktemp("cache_aware")
        return small_conformer(folder, preprocessor={"normalize": "NA"}, **encoder)

    return make


@pytest.fixture(scope="session")
def cache_aware_file(make_cache_aware, tmp_path_factory):
    """With lookaheads of 120 ms and 0 ms."""
    path = tmp_path_factory.mktemp("cache_aware") / "model.nemo"
    make_cache_aware(att_context_probs=[0.75, 0.25]).save_to(path)
    return path
