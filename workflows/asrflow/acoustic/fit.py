"""The entry point of training, for one rank."""

import os

from asrflow.acoustic.chatter import chatter_to
from asrflow.acoustic.job import TrainJob
from asrflow.acoustic.run_folder import RunFolder
from asrflow.acoustic.signals import stop_requests
from asrflow.base.console import note


def fit(job: TrainJob) -> None:
    """Train from the run folder's last checkpoint to the end. Ranks are started by the caller."""
    rank = int(os.environ.get("RANK", 0))
    log = RunFolder(job.run_folder).log(rank)
    if rank == 0:
        note(f"Loading NeMo. Its messages go to {log}")
    with stop_requests() as stop, chatter_to(log):
        from asrflow.acoustic.training import train

        train(job, stop)
