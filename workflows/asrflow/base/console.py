"""Messages, tables and progress. Nothing here reads markup, so a user's text stays text."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from datetime import datetime
from typing import TextIO

from rich.cells import cell_len
from tqdm import tqdm

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LOG_LINES = 15.0
_PROGRESS = (
    "{desc}: {percentage:3.0f}% {bar:20} {n_fmt}/{total_fmt} {unit}, {remaining} left{postfix}"
)
_PROGRESS_WITHOUT_TOTAL = "{desc}: {n_fmt} {unit}, {elapsed} so far{postfix}"

TextTable = tuple[Sequence[str], Sequence[Sequence[object]]]
"""A header, and rows."""

_held_streams: list[tuple[TextIO, TextIO]] = []


def _streams() -> tuple[TextIO, TextIO]:
    return _held_streams[0] if _held_streams else (sys.stdout, sys.stderr)


@contextmanager
def others_print_to(stream: TextIO) -> Iterator[None]:
    """Keep the terminal for this module; what libraries print goes to `stream`."""
    _held_streams.append(_streams())
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        _held_streams.pop()


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that it cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", str(text))


def say(text: str = "", end: str = "\n") -> None:
    """Print a result. Under `--json` the command line sends it to standard error."""
    print(printable(text), end=end, file=_streams()[0], flush=True)


def note(text: str) -> None:
    """Tell the user what is going on, on standard error."""
    stream = _streams()[1]
    with tqdm.external_write_mode(stream) if stream.isatty() else nullcontext():
        print(printable(text), file=stream, flush=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns that never wrap, so that paths and keys can be copied."""
    lines = [[" ".join(printable(cell).splitlines()) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    say(format_table(header, rows) + "\n")


def format_seconds(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:,.1f} h"


def format_bytes(size: int) -> str:
    return f"{size} B" if size < 1000 else tqdm.format_sizeof(size, "B")


def format_date(created: str) -> str:
    """A record's time stamp, in local time."""
    return datetime.fromisoformat(created).astimezone().strftime("%Y-%m-%d %H:%M")


def short_path(path: str | os.PathLike[str]) -> str:
    """Relative to the current folder where it lies within it."""
    text, here = os.fspath(path), os.getcwd()
    return "." if text == here else text.removeprefix(os.path.join(here, ""))


def format_rate(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.2f} %"


class Progress:
    """A bar with the time left on a terminal; an occasional plain line in a log."""

    def __init__(self, description: str, total: float | None, unit: str, done: float) -> None:
        self._on_terminal = _streams()[1].isatty()
        self._last_line = time.monotonic()
        layout = _PROGRESS if total else _PROGRESS_WITHOUT_TOTAL
        self._bar = tqdm(
            desc=printable(description),
            total=total,
            initial=done,
            unit=unit,
            unit_scale=unit == "bytes",
            bar_format=layout if self._on_terminal else layout.replace(" {bar:20}", ""),
            delay=1 if self._on_terminal else float("inf"),
            smoothing=0.02,
            leave=False,
            file=_streams()[1],
        )

    def advance(self, amount: float = 1, status: str | None = None) -> None:
        if status is not None:
            self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(amount)
        if (
            not self._on_terminal
            and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LOG_LINES
        ):
            self._last_line = time.monotonic()
            note(str(self._bar))

    def restart_clock(self) -> None:
        """What came before says nothing about the time left."""
        self._bar.unpause()

    def close(self) -> None:
        self._bar.close()


@contextmanager
def progress(
    description: str, total: float | None, unit: str = "rows", done: float = 0
) -> Iterator[Progress]:
    """Show a long step's progress. A step that ends quickly prints nothing."""
    bar = Progress(description, total, unit, done)
    try:
        yield bar
    finally:
        bar.close()
