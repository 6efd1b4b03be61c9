"""The `asrflow` command: picks a sub-command, and owns `--json` and the exit status."""

import argparse
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib import import_module, metadata
from typing import NamedTuple

from asrflow.base.console import note
from asrflow.base.errors import AsrflowError

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Command(NamedTuple):
    module: str
    """In `commands`. Only the chosen one is imported."""
    description: str
    example: str


_WITHOUT_A_STAGE = {
    "run": Command("runs", "every stage, through export", "corpus.train=train.json text=en"),
    "resume": Command("runs", "finish an interrupted run", "first trainer.devices=2"),
    "transcribe": Command("transcribe", "turn audio files into text", "--srt subtitles talk.mp3"),
    "score": Command("texts", "score hypotheses against references", "references.tsv system.tsv"),
    "text": Command("texts", "show what normalisation does to a corpus", "train.json text=en"),
    "plan": Command("runs", "say what would be reused or built, and why", "--for run seed=1"),
    "list": Command("artifacts", "list the workspace's artifacts", "train"),
    "show": Command("artifacts", "show an artifact and what made it", "first"),
    "diff": Command("artifacts", "compare two artifacts", "first second"),
    "reproduce": Command("artifacts", "rebuild an artifact from its record, and compare", "first"),
    "verify": Command("artifacts", "re-hash artifacts and report damage", "first"),
    "gc": Command("artifacts", "show, or delete, what nothing needs", "--forget first --delete"),
    "submit": Command("runs", "send a run to Slurm and return", "slurm.partition=gpu"),
    "status": Command("runs", "show unfinished runs", "--follow"),
    "snapshot": Command("runs", "turn a checkpoint into a .nemo file", "first -o early.nemo"),
    "report": Command("artifacts", "write an HTML report", "first -o first.html"),
    "doctor": Command("setting_up", "check this machine", "root=experiments"),
    "init": Command("setting_up", "start a new workspace", "experiments"),
    "riva-tools": Command("setting_up", "install NVIDIA's writer of .riva files", "--reinstall"),
}


def commands() -> dict[str, Command]:
    from asrflow.pipeline.graph import stages  # Commands such as `score` start faster without it.

    of_stages = {name: Command("runs", s.description, s.example) for name, s in stages().items()}
    return of_stages | _WITHOUT_A_STAGE


def command_parser(name: str) -> argparse.ArgumentParser:
    command = _WITHOUT_A_STAGE.get(name) or commands()[name]
    module = import_module(f"asrflow.cli.commands.{command.module}")
    parser = argparse.ArgumentParser(
        prog=f"asrflow {name}",
        description=f"{command.description}\n\nexample:\n  asrflow {name} {command.example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    stem = name.replace("-", "_") if name in _WITHOUT_A_STAGE else "run"
    parser.set_defaults(command=name, execute=getattr(module, f"{stem}_command"))
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    getattr(module, f"{stem}_arguments")(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    # At Python's 700, the collector spends seconds on the objects that NeMo's import makes.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Transcripts come in any script, whatever the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if not words or words[0] not in _WITHOUT_A_STAGE:
            _top_parser().parse_args(words[:1])
        arguments = command_parser(words[0]).parse_intermixed_args(words[1:])
        with _stdout_to_stderr() if arguments.json else nullcontext():
            outcome = arguments.execute(arguments)
        if arguments.json:
            print(json.dumps(outcome.json, indent=2), flush=True)
        return outcome.exit_status
    except AsrflowError as error:
        note(f"error: {error}")
        return error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno is None:
            raise
        note(f"error: {error.strerror}" + (f": {error.filename}" if error.filename else ""))
        return 1
    except MemoryError:
        note(
            "error: memory ran out. Give the command more, or fewer workers; finished work is kept."
        )
        return 1
    except KeyboardInterrupt:
        note("Interrupted. The same command carries on from the last finished step.")
        return 128 + signal.SIGINT


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="asrflow",
        description="From transcribed audio to a NeMo Conformer-CTC model.",
        epilog="commands:\n"
        + "\n".join(f"  {name:<12}{command.description}" for name, command in commands().items())
        + "\n\nexample:\n  asrflow train --help",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=metadata.version("asrflow"))
    parser.add_argument("command", choices=commands(), metavar="COMMAND")
    return parser


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Also at the level of descriptors, since C libraries and child processes print too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
