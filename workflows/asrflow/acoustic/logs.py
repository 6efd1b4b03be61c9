"""Sending what NeMo and Lightning print to a log file."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO, cast

from asrflow.base.console import others_print_to

_TALKERS = (
    "nemo_logger", "py.warnings", "lightning", "lightning.pytorch", "lightning.fabric",
    "pytorch_lightning", "lightning_fabric", "transformers",
)  # fmt: skip


class _CurrentLog(io.TextIOBase):
    """Libraries keep the stream that they saw at import, so one object serves every log."""

    def __init__(self) -> None:
        self.files: list[io.FileIO] = []

    def write(self, text: str) -> int:
        if not self.files:
            return sys.stderr.write(text)
        # A full disk must be reported by whatever matters, not by a log line.
        with suppress(OSError):
            self.files[-1].write(text.encode(errors="backslashreplace"))
        return len(text)

    def fileno(self) -> int:
        return self.files[-1].fileno() if self.files else sys.stderr.fileno()


_current_log = _CurrentLog()


@contextmanager
def library_logs_to(log_path: Path) -> Iterator[None]:
    """Import and use NeMo inside this block. asrflow's own messages still reach the terminal."""
    log_path.parent.mkdir(parents=True, exist_ok=True)
    stream = cast(TextIO, _current_log)
    for name in _TALKERS:
        for handler in logging.getLogger(name).handlers:
            if type(handler) is logging.StreamHandler:
                handler.stream = stream
    with io.FileIO(log_path, "a") as file, others_print_to(stream):
        _current_log.files.append(file)
        try:
            yield
        finally:
            _current_log.files.pop()


@contextmanager
def native_logs() -> Iterator[None]:
    """Inside `library_logs_to`, for a library that writes to standard error from C++."""
    terminal = os.dup(2)
    try:
        if _current_log.files:
            os.dup2(_current_log.fileno(), 2)
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
