"""`asrflow lm`, `evaluate` and `export`: the stages that start from a trained model."""

import argparse
from functools import partial
from pathlib import Path

from asrflow.cli.commands import stage
from asrflow.cli.outcome import Outcome
from asrflow.pipeline.pinning import pinned_run
from asrflow.pipeline.stages.evaluate import explain_errors
from asrflow.pipeline.work import Work
from asrflow.store.artifact import Artifact
from asrflow.store.refs import LATEST


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from",
        dest="ref",
        default=LATEST,
        metavar="REF",
        help="a key or its prefix, a name, or a .nemo file (default: the newest trained model)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    stage.add_arguments(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    work = Work(targets=(arguments.command,), make_run=partial(pinned_run, arguments.ref))
    outcome = stage.carry_out(arguments, work)
    if arguments.command == "evaluate" and not (arguments.cfg or arguments.multirun):
        explain_errors(Artifact.open(Path(outcome.json["evaluate"]["path"])))
    return outcome
