"""Running SentencePiece's trainer in a process of its own, so that its death can be explained."""

import json
import re
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrflow.base.console import note, progress
from asrflow.base.errors import AsrflowError

TRAINER = (
    "import json, sys, sentencepiece\n"
    "sentencepiece.SentencePieceTrainer.Train(**json.load(sys.stdin))"
)
_PIECES_SO_FAR = re.compile(r"Added: .*?size=(\d+)")
_LEAST_SIZE = re.compile(r"smaller than required_chars\. \d+ vs (\d+)")
# The last two are what is left to see when there is no room for a thread's stack.
_NO_MEMORY = re.compile(
    "bad_alloc|MemoryError|[Cc]annot allocate memory"
    "|Resource temporarily unavailable|terminate called without an active exception"
)


class TooFewPieces(Exception):
    def __init__(self, least: int) -> None:
        self.least = least


class TooMuchText(Exception):
    """More characters than the unigram trainer's 32-bit suffix array can index."""


def run_trainer(options: Mapping[str, Any], folder: Path, log: bool) -> None:
    """Train in `folder`, where the options' file names lie. Raises MemoryError when it runs out."""
    last_lines: deque[str] = deque(maxlen=30)
    merging = options["model_type"] == "bpe"
    total, unit = (options["vocab_size"], "pieces") if merging else (None, "steps")
    with (
        progress("learning pieces", total, unit) as bar,
        subprocess.Popen(
            [sys.executable, "-c", TRAINER],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            json.dump(options, process.stdin)
            process.stdin.close()
            pieces = 0
            for line in process.stdout:
                last_lines.append(line.rstrip())
                if log:
                    note(line.rstrip())
                if found := _PIECES_SO_FAR.search(line):
                    bar.advance(int(found[1]) - pieces)
                    pieces = int(found[1])
                elif not merging:
                    bar.advance()
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise _failure(process.returncode, list(last_lines))


def _failure(status: int, last_lines: list[str]) -> Exception:
    said = "\n".join(last_lines)
    if least := _LEAST_SIZE.search(said):
        return TooFewPieces(int(least[1]))
    if "Input corpus too large" in said:
        return TooMuchText()
    # SIGKILL is how the kernel and Slurm end a process that takes too much.
    if status == -signal.SIGKILL or _NO_MEMORY.search(said):
        return MemoryError()
    ending = "\n".join(last_lines[-3:])
    return AsrflowError(f"SentencePiece failed with status {status}. Its last words:\n{ending}")
