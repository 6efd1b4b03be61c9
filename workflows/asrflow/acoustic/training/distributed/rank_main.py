"""The private entry point of one rank: `python -m` this module with `SECONDS [RUN_FOLDER]`.

It reads a frozen job, so it composes no config, builds no stage and publishes nothing.
"""

import os
import re
import signal
import sys
import threading
import traceback
from dataclasses import asdict
from pathlib import Path

from asrflow.acoustic.training import fit
from asrflow.acoustic.training.distributed.local_ranks import Report
from asrflow.acoustic.training.distributed.rendezvous import LaunchStore
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.errors import AsrflowError, UserError, first_line
from asrflow.base.signals import STOP_SIGNALS, Interrupted, die_with_parent

_LOST_A_PEER = re.compile(r"by peer|gloo|nccl|Dist(Network|Store|Backend)Error", re.IGNORECASE)


def main(hang_seconds: str, run_folder: str | None = None) -> None:
    die_with_parent(sys.stdin.fileno())
    # Until `fit` sets its own handlers there is nothing to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    store = LaunchStore.inherited()
    report = _work(int(os.environ["RANK"]), float(hang_seconds), run_folder)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sys.stdout.flush()
    store.post("reports", asdict(report))
    store.posted("reports")  # a write is not acknowledged, and must arrive before the exit does
    if report.outcome in ("error", "crash"):
        # Leaving would make the other ranks fail too, with errors that hide this one.
        threading.Event().wait()


def _work(rank: int, hang_seconds: float, run_folder: str | None) -> Report:
    try:
        if run_folder is None:
            from asrflow.acoustic.training.distributed.rank import try_a_sum

            try_a_sum(hang_seconds)
        elif (folder := RunFolder(Path(run_folder))).job_file.exists():
            fit(folder.read_job())
        else:
            raise UserError(f"there is no {folder.job_file}. Every node must see the same root=.")
    except Interrupted as interruption:
        return Report(rank, "saved", str(interruption), interruption.signal_number)
    except AsrflowError as error:
        return Report(rank, "error", str(error), error.exit_status)
    except Exception as error:
        text = traceback.format_exc()
        if _LOST_A_PEER.search(text.rstrip().rpartition("\n")[2]):
            return Report(rank, "cut off", first_line(error))
        return Report(rank, "crash", text[-20_000:])
    return Report(rank, "finished")


if __name__ == "__main__":
    main(*sys.argv[1:])
