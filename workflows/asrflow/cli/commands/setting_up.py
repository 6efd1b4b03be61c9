"""Setting up a workspace or a machine: `init`, `doctor` and `riva-tools`."""

import argparse
import textwrap
from pathlib import Path

from asrflow.base.console import note, say, say_table, short_path
from asrflow.base.errors import UserError
from asrflow.cli.commands import Outcome, add_words, split_root
from asrflow.config.scaffold import init_workspace
from asrflow.export.riva.tools import FOLDER_VARIABLE, LICENCE_NOTICE, obtain_riva_tools


def init_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "DIR", "the folder to set up")


def init_command(arguments: argparse.Namespace) -> Outcome:
    root, folders = split_root(arguments, at_most=1)
    root = (root / Path(folders[0]).expanduser()).resolve() if folders else root
    result = init_workspace(root)
    states = ("written", "kept")
    say_table(("file", "status"), [(short_path(root / n), s) for s in states for n in result[s]])
    say(f"Name your corpus in conf/workspace.yaml, then run `make train` in {root}.")
    return Outcome(result)


def doctor_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser)


def doctor_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.doctor import doctor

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


def riva_tools_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = textwrap.fill(LICENCE_NOTICE, 80)
    parser.add_argument("--python", help="the Python 3.12 to build on (default: find or make one)")
    parser.add_argument("--reinstall", action="store_true", help="replace what is installed")
    parser.add_argument(
        "overrides", nargs="*", metavar="root=DIR", help="no effect: all workspaces share the tools"
    )


def riva_tools_command(arguments: argparse.Namespace) -> Outcome:
    if unknown := [word for word in arguments.overrides if not word.startswith("root=")]:
        raise UserError(
            f"riva-tools takes no settings, but got {unknown[0]}. "
            f"Set {FOLDER_VARIABLE} to choose the tools' folder."
        )
    tools = obtain_riva_tools(arguments.python, arguments.reinstall)
    versions = ", ".join(f"{name} {version}" for name, version in tools["versions"].items())
    say(f"{'Found' if tools['reused'] else 'Installed'} {versions} in {tools['path']}")
    for path in tools["licences"]:
        say(f"Licence: {path}")
    say("`asrflow export` now writes a .riva file, in every workspace.")
    return Outcome(tools)
