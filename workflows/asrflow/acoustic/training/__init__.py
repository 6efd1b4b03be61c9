"""Training one model, on one rank or many. `loop.py` reads top to bottom."""

import os

from asrflow.acoustic.logs import library_logs_to
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.console import note
from asrflow.base.memory import release_memory
from asrflow.base.signals import stop_requests


def fit(job: TrainJob) -> None:
    """Train from the run folder's last checkpoint to the end. Ranks are started by the caller."""
    rank = int(os.environ.get("RANK", 0))
    log = RunFolder(job.run_folder).log(rank)
    if rank == 0:
        note(f"Loading NeMo. Its messages go to {log}")
    # Batches of many shapes would otherwise leave a GPU's memory in pieces too small to use.
    if "PYTORCH_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    if job.trainer.lora_rank:
        # oneDNN keeps a kernel for each shape, of a megabyte in a wide model, and few come twice.
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(name, "128")
    with stop_requests() as stop, library_logs_to(log):
        from asrflow.acoustic.training.loop import train

        train(job, stop)
    if job.init_from:  # before evaluation loads the two models
        release_memory()
