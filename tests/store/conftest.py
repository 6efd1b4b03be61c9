from functools import cache

import pytest

from asrflow.store import provenance, store

_environment = cache(provenance.describe_environment)


@pytest.fixture(autouse=True)
def _describe_the_environment_once(monkeypatch):
    """It starts git twice, which costs far more than building a toy artifact."""
    _environment()
    monkeypatch.setattr(store, "describe_environment", _environment)
