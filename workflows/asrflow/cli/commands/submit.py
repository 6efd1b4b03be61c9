"""`asrflow submit`."""

import argparse
import shlex
from pathlib import Path

from asrflow.base.console import say, short_path
from asrflow.base.errors import UserError
from asrflow.cli.arguments import add_config_arguments
from asrflow.cli.commands import Outcome
from asrflow.pipeline.work import WHOLE_RUN, Work
from asrflow.slurm.submit import submit_one


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--export", action="store_true", help="go on through lm and export, as `asrflow run` does"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)


def execute(arguments: argparse.Namespace) -> Outcome:
    if arguments.multirun:
        raise UserError("send a sweep to Slurm with `asrflow train -m hydra/launcher=slurm`.")
    work = Work.of(WHOLE_RUN if arguments.export else "train", arguments.overrides)
    jobs = submit_one(work, arguments.config_dir)
    root = short_path(Path(jobs["path"]).parents[1])
    ids = (jobs[field] for field in ("prepare_job_id", "job_id", "evaluate_job_id"))
    say(
        f"Logs: {short_path(jobs['path'])}\n"
        f"Follow: asrflow status{'' if root == '.' else f' root={shlex.quote(root)}'}\n"
        f"Cancel: scancel {' '.join(dict.fromkeys(filter(None, ids)))}"
    )
    return Outcome(jobs)
