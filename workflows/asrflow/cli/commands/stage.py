"""`asrflow merge`, `shard`, `tokenizer`, `train` and `run`, with Hydra's own flags."""

import argparse
from pathlib import Path

import yaml

from asrflow.base.console import say
from asrflow.base.errors import UserError
from asrflow.cli.outcome import Outcome
from asrflow.cli.summary import conclude, conclude_sweep
from asrflow.config.compose import compose_single_run, composed_tree
from asrflow.config.schema import suggest, typed_config
from asrflow.pipeline.work import TARGETS, Work, command_overrides
from asrflow.slurm.requeue import leading


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--config-dir", "-cd", type=Path, help="a folder of further configs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="sweep over values such as KEY=1,2"
    )
    parser.add_argument(
        "-c", "--cfg", choices=("job", "hydra", "all"), help="print the config, and run nothing"
    )
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg: only this part")
    parser.add_argument("--resolve", action="store_true", help="implied by --cfg")


def execute(arguments: argparse.Namespace) -> Outcome:
    arguments.overrides = [*command_overrides(arguments.command), *arguments.overrides]
    return carry_out(arguments, Work(TARGETS[arguments.command]))


def carry_out(arguments: argparse.Namespace, work: Work) -> Outcome:
    """Print the config, sweep or run once, as the flags say."""
    overrides, config_dir = arguments.overrides, arguments.config_dir
    if arguments.cfg:
        return _show_config(arguments, work)
    if arguments.multirun:
        from asrflow.sweep.run import run_sweep

        return conclude_sweep(run_sweep(work, overrides, config_dir))
    run = work.make_run(compose_single_run(overrides, config_dir), overrides)
    with leading(run.config):
        return conclude(work.complete(run))


def _show_config(arguments: argparse.Namespace, work: Work) -> Outcome:
    tree = composed_tree(arguments.overrides, arguments.config_dir, arguments.cfg)
    if arguments.cfg != "hydra":
        config = typed_config({key: value for key, value in tree.items() if key != "hydra"})
        tree |= work.make_run(config, arguments.overrides).config.model_dump(mode="json")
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
