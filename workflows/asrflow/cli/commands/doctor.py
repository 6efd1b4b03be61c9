"""`asrflow doctor`."""

import argparse
from dataclasses import asdict

from asrflow.base.console import note, say, say_table
from asrflow.cli.doctor_checks import check_machine
from asrflow.cli.outcome import Outcome
from asrflow.cli.workspace import add_words, split_root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    root, _ = split_root(arguments, at_most=0)
    note("Checking this machine; importing NeMo takes a while.")
    checks = list(check_machine(root))
    say_table(("check", "status", "found"), [(c.name, c.status, c.found) for c in checks])
    for check in checks:
        if check.remedy:
            say(f"{check.name}: {check.remedy}")
    is_ok = all(check.status != "failed" for check in checks)
    return Outcome({"ok": is_ok, "checks": list(map(asdict, checks))}, exit_status=int(not is_ok))
