"""`asrflow submit`."""

import argparse
from typing import Any

from omegaconf import OmegaConf

from asrflow.base.console import say
from asrflow.base.errors import UserError
from asrflow.cli.commands.stage import add_config_arguments
from asrflow.cli.outcome import Outcome
from asrflow.cli.summary import short_path
from asrflow.config.compose import compose_one, hydra_session, plain_config
from asrflow.config.overrides import quote_overrides
from asrflow.config.schema import typed_config
from asrflow.pipeline.work import TARGETS, Work, command_overrides
from asrflow.slurm.record import Order
from asrflow.slurm.submit import submit, with_launcher_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--export", action="store_true", help="go on through lm and export, as `asrflow run` does"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)


def execute(arguments: argparse.Namespace) -> Outcome:
    if arguments.multirun:
        raise UserError("send a sweep to Slurm with `asrflow train -m hydra/launcher=slurm`.")
    command = "run" if arguments.export else "train"
    overrides = [*command_overrides(command), *arguments.overrides]
    if "hydra/launcher=slurm" not in overrides:
        overrides.append("hydra/launcher=slurm")
    with hydra_session(arguments.config_dir, overrides) as hydra:
        composed = compose_one(hydra, quote_overrides(overrides))
        config = typed_config(plain_config(composed))
        launcher: Any = OmegaConf.to_container(composed.hydra.launcher, resolve=True)
    order = Order(with_launcher_settings(config, launcher), Work(TARGETS[command]))
    (submission,) = submit([order])
    jobs = submission.jobs()
    root = short_path(config.root)
    say(
        f"Logs: {short_path(submission.folder)}\n"
        f"Follow: asrflow status{'' if root == '.' else f' root={root}'}\n"
        f"Cancel: scancel {jobs['prepare']} {jobs['train']}"
    )
    return Outcome(
        {"job_id": jobs["train"], "prepare_job_id": jobs["prepare"], "path": str(submission.folder)}
    )
