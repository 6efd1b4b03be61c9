"""`asrflow riva-tools`."""

import argparse
import textwrap

from asrflow.base.console import say
from asrflow.base.errors import UserError
from asrflow.cli.commands import Outcome
from asrflow.export.riva.tools import (
    FOLDER_VARIABLE,
    LICENCE_NOTICE,
)
from asrflow.workspace.riva_tools import obtain_riva_tools


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = textwrap.fill(LICENCE_NOTICE, 80)
    parser.add_argument("--python", help="the Python 3.12 to build on (default: find or make one)")
    parser.add_argument("--reinstall", action="store_true", help="replace what is installed")
    parser.add_argument(
        "overrides", nargs="*", metavar="root=DIR", help="no effect: all workspaces share the tools"
    )


def execute(arguments: argparse.Namespace) -> Outcome:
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
