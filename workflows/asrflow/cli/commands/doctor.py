"""`asrflow doctor`."""

import argparse

from asrflow.base.console import note, say, say_table
from asrflow.cli.arguments import add_words, split_root
from asrflow.cli.commands import Outcome
from asrflow.workspace.doctor import doctor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    root, _ = split_root(arguments, at_most=0)
    note("Checking this machine; importing NeMo takes a while.")
    result = doctor(root)
    header = ("name", "status", "found")
    say_table(
        ("check", *header[1:]), [[check[key] for key in header] for check in result["checks"]]
    )
    for check in result["checks"]:
        if check["remedy"]:
            say(f"{check['name']}: {check['remedy']}")
    return Outcome(result, exit_status=int(not result["ok"]))
