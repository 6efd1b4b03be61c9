import pytest
import torch

from asrflow.acoustic.training.memory import find_capacity
from asrflow.base.errors import UserError

BATCHES = [(40, 20.0), (160, 5.0)]


def device_with_room_for(seconds):
    def attempt(rows, duration):
        if rows * duration > seconds:
            raise torch.OutOfMemoryError

    return attempt


def test_batches_that_fit_are_not_split():
    assert find_capacity(BATCHES, device_with_room_for(900), 801, True).device_seconds == 801


def test_the_limit_shrinks_to_what_fits():
    assert 240 <= find_capacity(BATCHES, device_with_room_for(300), 801, True).device_seconds < 305


def test_a_given_limit_that_does_not_fit_is_refused():
    with pytest.raises(UserError, match=r"batch.device_seconds=801 does not fit .*; \d+ does"):
        find_capacity(BATCHES, device_with_room_for(300), 801, False)


def test_a_row_that_does_not_fit_names_the_setting():
    with pytest.raises(UserError, match=r"corpus\.max_duration"):
        find_capacity(BATCHES, device_with_room_for(10), 801, True)
