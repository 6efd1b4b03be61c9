"""`asrflow merge`, `shard`, `tokenizer`, `train` and `run`."""

import argparse
from pathlib import Path

from asrflow.cli.outcome import Outcome
from asrflow.cli.summary import conclude
from asrflow.pipeline.compose import compose_config
from asrflow.pipeline.run import Run

TARGETS = {
    "merge": ("merge",),
    "shard": ("shard",),
    "tokenizer": ("tokenizer",),
    "train": ("train", "evaluate"),
    "run": ("train", "lm", "evaluate", "export"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--config-dir", "-cd", type=Path, help="a folder of further configs")


def execute(arguments: argparse.Namespace) -> Outcome:
    run = Run(compose_config(arguments.overrides, arguments.config_dir))
    for stage in TARGETS[arguments.command]:
        run.need(stage)
    return conclude(run)
