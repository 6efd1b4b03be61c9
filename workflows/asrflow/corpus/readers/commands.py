"""Audio that a shell command writes, as in Kaldi's pipes. Runs only where the user allows it."""

import glob
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

from asrflow.base.parallel import batched
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, RawRow
from asrflow.io.textfile import excerpt

_ROWS_AT_ONCE = 256
# Between the parts of an option, of `file.ark:3`, or of a command that is quoted for `sh -c`.
_PARTS = re.compile(r"[\s=:,<|;]+")


def with_commands_run(reading: Reading, rows: Iterator[RawRow], path: Path) -> Iterator[RawRow]:
    # Recipes run in the folder that holds data/<set>.
    folder = path if path.is_dir() else path.parent
    folder = folder.parents[1] if folder.parent.name == "data" else folder

    def run(command: str) -> Path | str:
        """The output's path, or what went wrong."""
        stamps = [reading.watch(file) for file in _files_named(command, folder)]
        recipe, write = [command, str(folder), stamps], partial(_run_into, command, folder)
        try:
            return reading.make(recipe, write)
        except subprocess.CalledProcessError as error:
            said = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            reading.expire()
            return f"status {error.returncode}: {excerpt(said or command)}"

    with ThreadPoolExecutor(reading.workers) as pool:
        for batch in batched(rows, _ROWS_AT_ONCE):
            waiting = [
                (r, r.problem[1]) for r in batch if r.problem and r.problem[0] == Broken.COMMAND
            ]
            commands = list({command for _, command in waiting})
            results = dict(zip(commands, pool.map(run, commands), strict=True))
            for row, command in waiting:
                if isinstance(result := results[command], Path):
                    row.audio, row.problem = str(result), None
                else:
                    row.problem = Broken.COMMAND_FAILED, result
            yield from batch


def _run_into(command: str, folder: Path, output: Path) -> None:
    with output.open("wb") as file:
        subprocess.run(
            ["bash", "-o", "pipefail", "-c", command.replace("\0", "")],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.PIPE,
            cwd=folder,
            check=True,
        )


def _files_named(command: str, folder: Path) -> list[str]:
    """Its inputs, also as in `<x.wav`, `x.wav|sox`, `if=x.wav`, `~/x.wav` and `x*.wav`."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        words = command.split()
    words = [word for before, word in pairwise(["", *words]) if not before.endswith(">")]
    words += [part for word in words for part in _PARTS.split(word) if part and part != word]
    names = [os.path.expanduser(os.path.expandvars(word)) for word in words if "\0" not in word]
    names += [n for name in names if "*" in name for n in sorted(glob.glob(name, root_dir=folder))]
    return list(filter(os.path.isfile, (os.path.join(folder, name) for name in names)))
