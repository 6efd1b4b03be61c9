"""A worker with no model, which says where it ran. A file named after an input makes it fail."""

import os
import signal
import time
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.data_engine.records import Segment


def start(folder: Path, expected: int, device: str):
    def work(inputs, advance):
        (folder / f"{device}.busy").touch()
        while len(list(folder.glob("*.busy"))) < expected:
            time.sleep(0.01)
        for each in inputs:
            if (fault := folder / each.audio_id).exists():
                if fault.read_text() == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                while fault.read_text() == "hang":
                    time.sleep(0.1)
                raise UserError(fault.read_text())
            advance(each.seconds / 2)
        return [[Segment(0, each.seconds, each.audio_id, pred_text=device)] for each in inputs]

    return work
