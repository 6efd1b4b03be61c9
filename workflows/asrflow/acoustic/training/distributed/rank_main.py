"""The private entry point of one rank: `python -m` this module with `PARENT SECONDS [RUN_FOLDER]`.

It reads a frozen job, so it composes no config, builds no stage and publishes nothing.
"""

import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from asrflow.acoustic.training import fit
from asrflow.acoustic.training.distributed.pulse import start_beating
from asrflow.acoustic.training.distributed.store import POLL_SECONDS, LaunchStore, Report
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.signals import STOP_SIGNALS, Interrupted


def main(parent: int, hang_seconds: float, folder: RunFolder | None) -> None:
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    # Until `fit` sets its own handlers there is nothing to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    store, rank = LaunchStore.inherited(), int(os.environ["RANK"])
    assert store is not None
    start_beating(store, rank, hang_seconds)
    report = _work(rank, hang_seconds, folder)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sys.stdout.flush()
    store.report(report)
    store.reports()  # a write is not acknowledged, and this one must arrive before the exit does
    if report.outcome in ("error", "crash"):
        # Leaving would make the other ranks fail too, with errors that hide this one.
        threading.Event().wait()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(2 * POLL_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


def _work(rank: int, hang_seconds: float, folder: RunFolder | None) -> Report:
    try:
        if folder is None:
            from asrflow.acoustic.training.distributed.rank import try_a_sum

            try_a_sum(hang_seconds)
        elif folder.job_file.exists():
            fit(folder.read_job())
        else:
            raise UserError(f"there is no {folder.job_file}. Every node must see the same root=.")
    except Interrupted as interruption:
        return Report(rank, "saved", str(interruption), interruption.signal_number)
    except AsrflowError as error:
        return Report(rank, "error", str(error), error.exit_status)
    except Exception:
        return Report(rank, "crash", traceback.format_exc()[-20_000:])
    return Report(rank, "finished")


if __name__ == "__main__":
    parent_id, seconds, *run_folder = sys.argv[1:]
    main(int(parent_id), float(seconds), RunFolder(Path(run_folder[0])) if run_folder else None)
