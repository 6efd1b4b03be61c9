"""Following submitted runs without burdening Slurm's controller, which all its users share."""

import time
from collections.abc import Iterable, Sequence

from asrflow.base.errors import AsrflowError
from asrflow.slurm.client import QueueEntry, queue
from asrflow.slurm.record import JobState, Submission

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10, 120


def queue_of(submissions: Iterable[Submission]) -> dict[str, QueueEntry]:
    """The jobs of those who submitted them."""
    users = {submission.jobs().user_id for submission in submissions}
    return {job_id: entry for user in users for job_id, entry in queue(user).items()}


class JobPoller:
    """Reads what the jobs have written each time, and asks squeue less and less often."""

    def __init__(self) -> None:
        self._started = self._due = time.monotonic()
        self._known: set[str] = set()
        self._queue: dict[str, QueueEntry] | None = {}

    def states(self, submissions: Sequence[Submission]) -> list[JobState]:
        unended = [each for each in submissions if not each.outcome().state]
        # A job that is newer than the last answer would seem to have left the queue.
        jobs = {each.jobs().prepare for each in unended}
        if (now := time.monotonic()) >= self._due or not jobs <= self._known:
            try:
                self._queue = queue_of(unended)
            except AsrflowError:
                self._queue = None
            pause = max((now - self._started) / 10, _SHORTEST_PAUSE_SECONDS)
            self._known, self._due = jobs, now + min(pause, _LONGEST_PAUSE_SECONDS)
        return [each.job_state(self._queue) for each in submissions]
