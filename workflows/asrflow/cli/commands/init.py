"""`asrflow init`."""

import argparse
from pathlib import Path

from asrflow.base.console import say, say_table, short_path
from asrflow.cli.arguments import add_words, split_root
from asrflow.cli.commands import Outcome
from asrflow.workspace.scaffold import init_workspace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "DIR", "the folder to set up")


def execute(arguments: argparse.Namespace) -> Outcome:
    root, folders = split_root(arguments, at_most=1)
    root = (root / Path(folders[0]).expanduser()).resolve() if folders else root
    result = init_workspace(root)
    states = ("written", "kept")
    say_table(("file", "status"), [(short_path(root / n), s) for s in states for n in result[s]])
    say(f"Name your corpus in conf/workspace.yaml, then run `make train` in {root}.")
    return Outcome(result)
