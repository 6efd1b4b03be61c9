import pytest

from asrflow.acoustic.training.distributed.pulse import Pulses
from asrflow.acoustic.training.distributed.store import LaunchStore


def verdict(tmp_path, pulse_at, seconds, running=(0, 1, 2)):
    """After this many seconds, in which `pulse_at(rank, second)` gives beats and exchanges."""
    store = LaunchStore(str(tmp_path / "store"))
    pulses = Pulses(store, 3, hang_seconds=10)
    for second in range(1, seconds + 1):
        for rank in range(3):
            store.set_pulse(rank, f"n{rank}", *pulse_at(rank, second))
        pulses.look(1)
    return pulses.hang(running)


@pytest.mark.parametrize(
    "pulse_at",
    [
        pytest.param(lambda _, second: (second, 5), id="all validate for long"),
        pytest.param(lambda rank, second: (second, second // 8 + rank), id="one is always last"),
        pytest.param(lambda rank, second: (second, 1) if rank else (0, 0), id="one starts slowly"),
    ],
)
def test_slow_work_is_no_hang(tmp_path, pulse_at):
    assert verdict(tmp_path, pulse_at, 30) is None


def test_the_rank_that_is_furthest_behind_is_named_once_its_time_is_up(tmp_path):
    def pulse_at(rank, second):
        return second, (7, 5, 6)[rank]

    assert verdict(tmp_path, pulse_at, 10) is None
    assert verdict(tmp_path, pulse_at, 12) == "rank 1 on n1 kept the other ranks waiting for 10 s"


def test_a_silent_rank_is_named_unless_it_has_ended(tmp_path):
    def pulse_at(rank, second):
        return 1 if rank == 2 else second, 5

    assert verdict(tmp_path, pulse_at, 12) == "rank 2 on n2 gave no sign of life for 10 s"
    assert verdict(tmp_path, pulse_at, 12, running=(0, 1)) is None
