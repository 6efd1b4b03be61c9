"""A lock that works across the nodes of a cluster and outlives no holder.

A lock is a folder of numbered claims, and the highest one counts. Taking over means creating
the next number, which only one process can do, so nobody ever deletes another's claim.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from asrflow.base.console import note
from asrflow.base.files import read_json

HEARTBEAT_SECONDS = 5.0
LEASE_SECONDS = 90.0
_POLL_SECONDS = 0.2
_RELEASED = 0


def _this_host() -> str:
    """Containers may share a host name, yet not see each other's processes."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {os.readlink(namespace) if namespace.is_symlink() else ''}"


def _started_after_boot(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _is_running(holder: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(holder["pid"])
        is_same_process = abs(_started_after_boot(process) - holder["started"]) < 2
        return is_same_process and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _last_claim(folder: Path) -> int:
    return max((int(name) for name in os.listdir(folder) if name.isdigit()), default=0)


def _live_holder(claim: Path, now: float) -> dict[str, Any] | None:
    try:
        # Opening first makes NFS refresh the time stamp.
        holder = read_json(claim)
        heartbeat = claim.stat().st_mtime
    except (FileNotFoundError, ValueError):
        return None
    if heartbeat == _RELEASED:
        return None
    if holder["host"] == _this_host():
        return holder if _is_running(holder) else None
    return holder if now - heartbeat < LEASE_SECONDS else None


def current_holder(folder: Path) -> dict[str, Any] | None:
    """The `host` and `pid` of the process that holds this lock, if any does."""
    try:
        return _live_holder(folder / str(_last_claim(folder)), time.time())
    except (FileNotFoundError, NotADirectoryError):
        return None


def _acquire(folder: Path, purpose: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    me = {
        "host": _this_host(),
        "pid": os.getpid(),
        "started": _started_after_boot(psutil.Process()),
    }
    offer = folder / f"offer-{uuid.uuid4().hex}"
    offer.write_text(json.dumps(me))
    announced = False
    try:
        while True:
            # The offer's time stamp comes from the file server's clock, as the heartbeat does.
            offer.touch()
            last = _last_claim(folder)
            holder = _live_holder(folder / str(last), offer.stat().st_mtime)
            if holder is None:
                with suppress(FileExistsError):
                    os.link(offer, claim := folder / str(last + 1))
                    return claim
            elif not announced:
                announced = True
                host = holder["host"].split()[0]
                note(f"Waiting for process {holder['pid']} on {host}, which is {purpose}.")
            time.sleep(_POLL_SECONDS)
    finally:
        offer.unlink()


@contextmanager
def lease(folder: Path, purpose: str) -> Iterator[Callable[[], bool]]:
    """Hold the lock in `folder`, waiting for as long as a live process has it.

    Yields a check that it is still held: a holder that stalls for too long is taken for dead.
    """
    claim = _acquire(folder, purpose)
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(claim)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield lambda: _last_claim(folder) == int(claim.name)
    finally:
        finished.set()
        heart.join()
        with suppress(OSError):
            os.utime(claim, (_RELEASED, _RELEASED))
