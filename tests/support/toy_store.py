"""Artifacts of one small file, for testing the store without any speech."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from asrflow.store.artifact import RECORD_NAME, Job
from asrflow.store.integrity import sealed

REPOSITORY = Path(__file__).resolve().parents[2]
_WRITES = ("os.mkdir", "os.rename", "os.link", "os.symlink", "os.remove", "os.rmdir", "os.utime")


def toy_job(stage="train", text="weights", inputs=(), build=None):
    def write(folder):
        (folder / "file.txt").write_text(text)
        return {"length": len(text)}

    sources = {source.stage: source for source in inputs}
    return Job(stage, 1, {"text": text}, {}, build or write, sources)


def put(store, stage="train", text="weights", inputs=(), name=None):
    artifact, _ = store.obtain(toy_job(stage, text, inputs), {})
    if name:
        store.give_name(name, artifact)
    return artifact


def rewrite_record(folder, **fields):
    record = json.loads((folder / RECORD_NAME).read_text())
    (folder / RECORD_NAME).write_text(json.dumps(sealed(record | fields), indent=2) + "\n")


def flip_a_byte(path):
    """Damage that leaves the size and the time of modification as they were."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def start_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=REPOSITORY, text=True, **options)


def run_until_killed(work, root, writes):
    """Run `work` in a fork that gets `kill -9` just before its nth change under `root`.

    Returns False if it finished first.
    """
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL), f"it failed by itself, with status {status}"
        return status != 0
    me = os.getpid()

    def count(event, arguments):
        nonlocal writes
        is_write = event in _WRITES or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if is_write and str(root) in str(arguments[:2]) and os.getpid() == me:
            writes -= 1
            if writes == 0:
                os.kill(me, signal.SIGKILL)

    status = 1
    try:
        sys.addaudithook(count)
        status = work() or 0
    finally:
        os._exit(status)
