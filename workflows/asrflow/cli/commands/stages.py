"""The command of each stage, and `asrflow run`, with Hydra's own flags."""

import argparse
from typing import Any

import yaml

from asrflow.base.console import say
from asrflow.base.errors import UserError
from asrflow.cli.arguments import add_config_arguments, add_model_argument
from asrflow.cli.commands import Outcome
from asrflow.cli.summary import conclude, conclude_sweep
from asrflow.config.compose import compose_config, compose_single_run, hydra_section
from asrflow.config.schema import suggest
from asrflow.pipeline.graph import stages
from asrflow.pipeline.work import Work
from asrflow.slurm.requeue import leading
from asrflow.store.refs import LATEST
from asrflow.sweep.run import run_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    if (stage := stages().get(parser.get_default("command"))) and stage.from_model:
        add_model_argument(parser, takes_hugging_face=stage.reads_audio)
    parser.set_defaults(ref=LATEST)
    add_config_arguments(parser, "PATH|KEY=VALUE" if stage and stage.reads_audio else "KEY=VALUE")
    parser.add_argument("--force", action="store_true", help="replace your own link of this name")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="sweep over values such as KEY=1,2"
    )
    parser.add_argument(
        "-c", "--cfg", choices=("job", "hydra", "all"), help="print the config, and run nothing"
    )
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg: only this part")
    parser.add_argument("--resolve", action="store_true", help="implied by --cfg")


def execute(arguments: argparse.Namespace) -> Outcome:
    work = Work.of(arguments.command, arguments.overrides, arguments.ref, arguments.force)
    if arguments.cfg:
        return _show_config(arguments, work)
    if arguments.multirun:
        return conclude_sweep(run_sweep(work, arguments.config_dir))
    run = work.new_run(compose_single_run(work.overrides, arguments.config_dir))
    with leading(run.config):
        outcome = conclude(run.complete(work.targets))
    if (stage := stages().get(arguments.command)) and stage.explain:
        stage.explain(run.need(stage.name))
    return outcome


def _show_config(arguments: argparse.Namespace, work: Work) -> Outcome:
    tree: dict[str, Any] = {}
    if arguments.cfg != "hydra":
        tree |= work.new_run(compose_config(work.overrides, arguments.config_dir)).config.settings()
    if arguments.cfg != "job":
        tree |= hydra_section(work.overrides, arguments.config_dir)
    shown = tree
    for part in arguments.package.split(".") if arguments.package else ():
        if not isinstance(shown, dict) or part not in shown:
            advice = suggest(part, shown if isinstance(shown, dict) else ())
            raise UserError(f"--package {arguments.package}: the config has no {part}. {advice}")
        shown = shown[part]
    if not arguments.json:
        say(
            yaml.safe_dump(shown, sort_keys=False, allow_unicode=True).removesuffix("...\n").strip()
        )
    return Outcome({arguments.package: shown} if arguments.package else tree)
