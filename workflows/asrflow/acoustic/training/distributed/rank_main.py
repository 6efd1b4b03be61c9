"""The private entry point of one rank: `python -m` this module with `JOB_FILE FD`.

It reads a frozen job, so it composes no config, builds no stage and publishes nothing.
"""

import os
import signal
import socket
import sys
import threading
import traceback
from dataclasses import asdict
from pathlib import Path

from asrflow.acoustic.training import fit
from asrflow.acoustic.training.distributed.link import Link, Report
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.errors import AsrflowError
from asrflow.base.signals import STOP_SIGNALS, Interrupted, die_with_parent


def main(job_file: Path, descriptor: int) -> None:
    parent = Link(socket.socket(fileno=descriptor))
    die_with_parent(descriptor)
    # Until `fit` sets its own handlers there is nothing to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    report = _train(job_file, int(os.environ["RANK"]))
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sys.stdout.flush()
    parent.send(**asdict(report))
    if report.outcome in ("error", "crash"):
        # Leaving would make the other ranks fail too, with errors that hide this one.
        threading.Event().wait()


def _train(job_file: Path, rank: int) -> Report:
    try:
        fit(RunFolder(job_file.parent).read_job())
    except Interrupted as interruption:
        return Report(rank, "saved", str(interruption), interruption.signal_number)
    except AsrflowError as error:
        return Report(rank, "error", str(error), error.exit_status)
    except Exception:
        return Report(rank, "crash", traceback.format_exc()[-20_000:])
    return Report(rank, "finished")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
