"""What a `.nemo` model costs to run."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch

from asrflow.acoustic.decoding.batching import seconds_of
from asrflow.acoustic.decoding.recogniser import Options
from asrflow.acoustic.families import open_recogniser
from asrflow.acoustic.model.weights import stored_weights
from asrflow.io.rows import Row


def count_weights(path: Path) -> int:
    return sum(
        weight.numel()
        for name, weight in stored_weights(path)
        if weight.is_floating_point() and not ("preprocessor." in name or ".running_" in name)
    )


def speed_on_one_core(path: Path, rows: Sequence[Row]) -> float:
    """Seconds of audio for each CPU second, without the loading."""
    recogniser, threads = open_recogniser(path, ["cpu"], Options()), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        started = time.process_time()
        recogniser.transcribe_rows(rows, lambda _: None)
        return round(seconds_of(rows) / (time.process_time() - started), 1)
    finally:
        torch.set_num_threads(threads)
