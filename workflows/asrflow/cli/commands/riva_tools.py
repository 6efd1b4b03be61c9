"""`asrflow riva-tools`."""

import argparse

from asrflow.base.console import note, say
from asrflow.base.errors import UserError
from asrflow.cli.outcome import Outcome
from asrflow.export.riva.tools import (
    FOLDER_VARIABLE,
    LICENCE_NOTICE,
    NVIDIA_PACKAGES,
    RivaTools,
    find_tools,
    install_tools,
    tools_folder,
)
from asrflow.store.lease import lease


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = LICENCE_NOTICE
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
    note(LICENCE_NOTICE)
    tools = None if arguments.reinstall else _current_tools()
    reused = tools is not None
    if tools is None:
        with lease(tools_folder() / ".lock", "installing the Riva tools"):
            installed_meanwhile = None if arguments.reinstall else _current_tools()
            tools = installed_meanwhile or install_tools(arguments.python)
    say(f"{'Found' if reused else 'Installed'} {tools.version} in {tools.folder}")
    licences = [str(path) for path in tools.licences()]
    for path in licences:
        say(f"Licence: {path}")
    say("`asrflow export` now writes a .riva file, in every workspace.")
    return Outcome(
        {
            "path": str(tools.folder),
            "versions": tools.versions,
            "licences": licences,
            "reused": reused,
        }
    )


def _current_tools() -> RivaTools | None:
    tools = find_tools()
    return tools if tools and tools.versions == NVIDIA_PACKAGES else None
