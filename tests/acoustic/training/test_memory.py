import resource
from contextlib import contextmanager

import psutil
import pytest

from asrflow.base.errors import UserError
from tests.support.training import small_job


def capacity(room_for_seconds, may_shrink=True):
    import torch

    from asrflow.acoustic.training.memory import find_capacity

    def attempt(rows, duration):
        if rows * duration > room_for_seconds:
            raise torch.OutOfMemoryError

    return find_capacity([(40, 20.0), (160, 5.0)], attempt, 801, may_shrink)


def test_batches_that_fit_are_not_split():
    assert capacity(900) == 801


def test_the_limit_shrinks_to_what_fits():
    assert 240 <= capacity(300) < 305


def test_a_given_limit_that_does_not_fit_is_refused():
    with pytest.raises(UserError, match=r"batch.device_seconds=801 does not fit .*; \d+ does"):
        capacity(300, may_shrink=False)


def test_a_row_that_does_not_fit_names_the_setting():
    with pytest.raises(UserError, match=r"corpus\.max_duration"):
        capacity(10)


@contextmanager
def address_space_limited(more_bytes):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (used + more_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.slow
def test_a_batch_too_large_for_the_cpus_memory_gets_one_line_with_the_remedy(
    cli, tmp_path, monkeypatch
):
    from asrflow.acoustic.training import loop

    monkeypatch.setattr(loop, "train", address_space_limited(1 << 30)(loop.train))
    # The first convolution's output alone takes over 4 GB.
    rows = f"corpus.train=[{{path:'{tmp_path / 'train.json'}',weight:4}}]"
    large = ["batch.seconds=280", "batch.device_seconds=400"]
    result = cli(
        "train", *small_job(tmp_path), rows, *large, "model.encoder.subsampling_conv_channels=2048"
    )
    assert result.status == 2
    assert result.err.splitlines()[-1].startswith(
        "error: training ran out of memory. Set batch.device_seconds=70 or lower"
    )
