"""`asrflow init`."""

import argparse
import shlex
import sys
from importlib import resources
from pathlib import Path

from asrflow.base.console import say, say_table
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.cli.outcome import Outcome
from asrflow.cli.summary import short_path
from asrflow.cli.workspace import add_words, split_root

# Where each template goes. Build tools would skip or obey a template with its final name.
_FILES = {
    "Makefile": "Makefile.in",
    ".gitignore": "gitignore.in",
    "conf/workspace.yaml": "workspace.yaml.in",
    "conf/experiment/example.yaml": "example.yaml.in",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "DIR", "the folder to set up")


def execute(arguments: argparse.Namespace) -> Outcome:
    root, folders = split_root(arguments, at_most=1)
    root = (root / Path(folders[0]).expanduser()).resolve() if folders else root
    if root.exists() and not root.is_dir():
        raise UserError(f"{root} is a file. Name a folder for the workspace.")
    written = {name: _write(root / name, template) for name, template in _FILES.items()}
    say_table(
        ("file", "status"),
        [(short_path(root / name), "written" if new else "kept") for name, new in written.items()],
    )
    say(f"Name your corpus in conf/workspace.yaml, then run `make train` in {root}.")
    return Outcome(
        {
            "path": str(root),
            "written": [name for name, new in written.items() if new],
            "kept": [name for name, new in written.items() if not new],
        }
    )


def _write(path: Path, template: str) -> bool:
    if path.exists() or path.is_symlink():
        return False
    text = (resources.files("asrflow.cli") / "templates" / template).read_text(encoding="utf-8")
    python = shlex.quote(sys.executable).replace("$", "$$").replace("#", r"\#")
    with replacing(path) as scratch:
        scratch.write_text(text.replace("@PYTHON@", python), encoding="utf-8")
    return True
