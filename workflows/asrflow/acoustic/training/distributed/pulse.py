"""Finding a hung rank. Each rank counts its heartbeats, and the exchanges that it has come to."""

import socket
import threading
import time
from collections.abc import Collection
from contextlib import suppress

from asrflow.acoustic.training.distributed.store import MEETING_SECONDS, LaunchStore

_exchanges = 0


def count_exchange() -> None:
    global _exchanges
    _exchanges += 1


def seconds_a_beat(hang_seconds: float) -> float:
    return min(3.0, hang_seconds / 10)


def start_beating(store: LaunchStore, rank: int, hang_seconds: float) -> None:
    def beat() -> None:
        beats = 0
        with suppress(RuntimeError):  # the store has gone, as this rank's parent will find
            while True:
                store.set_pulse(rank, socket.gethostname(), beats := beats + 1, _exchanges)
                time.sleep(seconds_a_beat(hang_seconds))

    threading.Thread(target=beat, daemon=True).start()


class Pulses:
    """Time is counted in looks, so that a job that Slurm has suspended does not seem hung."""

    def __init__(self, store: LaunchStore, ranks: int, hang_seconds: float) -> None:
        self._store, self._hang_seconds = store, hang_seconds
        self._seen = [("a node that has not answered", 0, 0)] * ranks
        for rank, pulse in enumerate(self._seen):
            store.set_pulse(rank, *pulse)
        self._silent_for = [0.0] * ranks
        self.seconds_since_an_exchange = 0.0

    def look(self, seconds_passed: float) -> None:
        before, self._seen = self._seen, self._store.pulses(len(self._seen))
        self.seconds_since_an_exchange += seconds_passed
        for rank, (old, new) in enumerate(zip(before, self._seen, strict=True)):
            self._silent_for[rank] = self._silent_for[rank] + seconds_passed if old == new else 0
            if old[2] != new[2]:
                self.seconds_since_an_exchange = 0

    def names(self, ranks: Collection[int]) -> str:
        named = [f"rank {rank} on {self._seen[rank][0]}" for rank in sorted(ranks)]
        return ", ".join(named[:4]) + (f" and {len(named) - 4} more" if named[4:] else "")

    def silent(self, ranks: Collection[int], seconds: float) -> list[int]:
        # The first beat follows the import of torch, which a cold file server makes slow.
        limits = [seconds if beats else max(seconds, MEETING_SECONDS) for _, beats, _ in self._seen]
        return [rank for rank in ranks if self._silent_for[rank] > limits[rank]]

    def hang(self, running: Collection[int]) -> str | None:
        """Who of these ranks has hung, in words. Ranks that all work for long have not."""
        limit = f"{self._hang_seconds:g} s"
        if silent := self.silent(running, self._hang_seconds):
            return f"{self.names(silent)} gave no sign of life for {limit}"
        counts = [exchanges for _, _, exchanges in self._seen]
        behind = [rank for rank in running if self._seen[rank][1] and counts[rank] < max(counts)]
        if behind and self.seconds_since_an_exchange > self._hang_seconds:
            fewest = min(counts[rank] for rank in behind)
            last = [rank for rank in behind if counts[rank] == fewest]
            return f"{self.names(last)} kept the other ranks waiting for {limit}"
        return None
