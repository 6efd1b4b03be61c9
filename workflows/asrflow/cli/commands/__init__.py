"""The commands, and the arguments that several share.

Each is two functions, `NAME_arguments(parser)` and `NAME_command(arguments) -> Outcome`. What only
one command of a module needs, and is slow to import, is imported inside its function.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.base.settings import absolute
from asrflow.store.refs import LATEST
from asrflow.store.store import Store


@dataclass(frozen=True)
class Outcome:
    json: dict[str, Any]
    """Printed under `--json`."""
    exit_status: int = 0


class _TypedModel(argparse.Action):
    """`--from latest` also takes a model that is no command's default."""

    def __call__(self, parser: Any, arguments: Any, ref: Any, option: str | None = None) -> None:
        arguments.ref = f"train/{LATEST}" if ref == LATEST else ref


def add_config_arguments(parser: argparse.ArgumentParser, metavar: str = "KEY=VALUE") -> None:
    parser.add_argument("overrides", nargs="*", metavar=metavar)
    add_config_dir(parser)


def add_config_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config-dir", "-cd", type=Path, help="a folder of further configs")


def add_model_argument(parser: argparse.ArgumentParser, takes_hugging_face: bool = False) -> None:
    kinds = "a name, hf:NAME," if takes_hugging_face else "a name,"
    parser.add_argument(
        "--from",
        dest="ref",
        action=_TypedModel,
        default=LATEST,
        metavar="REF",
        help=f"a key or its prefix, {kinds} or a .nemo file (default: the newest trained model)",
    )


def add_words(parser: argparse.ArgumentParser, metavar: str = "", meaning: str = "") -> None:
    """The command's own words, among which `root=DIR` may stand anywhere."""
    workspace = "root=DIR names the workspace (default: this folder)"
    parser.add_argument(
        "words",
        nargs="*",
        metavar=metavar or "root=DIR",
        help=f"{meaning}; {workspace}" if meaning else workspace,
    )


def split_root(arguments: argparse.Namespace, at_most: int | None) -> tuple[Path, list[str]]:
    roots = [word.removeprefix("root=") for word in arguments.words if word.startswith("root=")]
    others = [word for word in arguments.words if not word.startswith("root=")]
    if at_most is not None and len(others) > at_most:
        raise UserError(
            f"`asrflow {arguments.command}` has no use for {others[at_most]!r}. "
            f"See `asrflow {arguments.command} --help`."
        )
    root = roots[-1] if roots else "."
    if len(root) > 1 and root[0] == root[-1] and root[0] in "'\"":
        root = root[1:-1]
    return absolute(root), others


def open_store(arguments: argparse.Namespace, at_most: int | None) -> tuple[Store, list[str]]:
    """The workspace's store, and the other words."""
    root, others = split_root(arguments, at_most)
    if not root.is_dir():
        raise UserError(f"root={root} is not a folder. Name the workspace that holds artifacts/.")
    return Store(root), others
