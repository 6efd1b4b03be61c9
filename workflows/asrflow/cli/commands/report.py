"""`asrflow report`."""

import argparse
from pathlib import Path

from asrflow.base.console import say, short_path
from asrflow.cli.arguments import add_words, open_store
from asrflow.cli.commands import Outcome
from asrflow.workspace.report import write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "an artifact or a sweep's folder (default: the latest model or sweep)")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: report.html in the workspace"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that is not asrflow's")


def execute(arguments: argparse.Namespace) -> Outcome:
    store, refs = open_store(arguments, at_most=1)
    written = write_report(store, refs[0] if refs else None, arguments.output, arguments.force)
    say(f"Wrote {short_path(written['path'])}")
    return Outcome(written)
