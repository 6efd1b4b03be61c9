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

from asrflow.base.console import note
from asrflow.base.errors import AsrflowError

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

# Command: (module in `commands`, summary). Only the chosen module is imported.
COMMANDS = {
    "merge": ("stage", "check the corpus and merge its sources"),
    "shard": ("stage", "write the training audio as tar shards"),
    "tokenizer": ("stage", "merge, then build the tokenizer"),
    "train": ("stage", "merge, build the tokenizer, train and evaluate"),
    "run": ("stage", "every stage, through export"),
    "lm": ("from_model", "build n-gram language models for a trained model"),
    "evaluate": ("from_model", "score a trained model on dev and test"),
    "export": ("from_model", "write a trained model as ONNX and for Riva"),
    "transcribe": ("transcribe", "turn audio files into text"),
    "score": ("score", "score hypotheses against references, with no model"),
    "plan": ("plan", "say what would be reused or built, and why"),
    "list": ("listing", "list the workspace's artifacts"),
    "show": ("show", "show an artifact and what made it"),
    "diff": ("diff", "compare two artifacts"),
    "reproduce": ("reproduce", "rebuild an artifact from its record, and compare"),
    "verify": ("verify", "re-hash artifacts and report damage"),
    "gc": ("gc", "show, or delete, the artifacts that nothing needs"),
    "submit": ("submit", "send a run to Slurm and return"),
    "status": ("status", "show unfinished runs"),
    "snapshot": ("snapshot", "turn a checkpoint into a .nemo file"),
    "report": ("report", "write an HTML report"),
    "doctor": ("doctor", "check this machine"),
    "init": ("init", "start a new workspace"),
    "riva-tools": ("riva_tools", "install NVIDIA's packages that write .riva files"),
}


def main(argv: Sequence[str] | None = None) -> int:
    # At Python's 700, the collector spends seconds on the objects that NeMo's import makes.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Transcripts come in any script, whatever the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    command = _top_parser().parse_args(words[:1]).command
    module_name, summary = COMMANDS[command]
    try:
        module = import_module(f"asrflow.cli.commands.{module_name}")
        parser = argparse.ArgumentParser(prog=f"asrflow {command}", description=summary)
        parser.set_defaults(command=command)
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        module.add_arguments(parser)
        arguments = parser.parse_intermixed_args(words[1:])
        with _stdout_to_stderr() if arguments.json else nullcontext():
            outcome = module.execute(arguments)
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
    except KeyboardInterrupt:
        note("Interrupted. The same command carries on from the last finished step.")
        return 128 + signal.SIGINT


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="asrflow",
        description="From transcribed audio to a NeMo Conformer-CTC model.",
        epilog="commands:\n"
        + "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=metadata.version("asrflow"))
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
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
