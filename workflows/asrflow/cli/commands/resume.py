"""`asrflow resume`."""

import argparse

from asrflow.base.errors import UserError
from asrflow.cli.commands import Outcome
from asrflow.cli.summary import conclude
from asrflow.config.compose import compose_config
from asrflow.config.overrides import files_and_overrides
from asrflow.pipeline.unfinished import finish, resumed_run
from asrflow.slurm.requeue import leading
from asrflow.store.refs import LATEST


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="[REF] [KEY=VALUE]",
        help="an unfinished run's key or name (default: the newest); root=DIR, devices and workers",
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    refs, overrides = files_and_overrides(arguments.words)
    if len(refs) > 1:
        raise UserError(f"name one run, not {len(refs)}.")
    ref = str(refs[0]) if refs else LATEST
    run, training = resumed_run(compose_config(overrides), ref, overrides)
    with leading(run.config):
        return conclude(finish(run, training))
