"""`asrflow reproduce`."""

import argparse
import os
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from asrflow.base.console import say, say_table
from asrflow.base.errors import UserError
from asrflow.cli.outcome import Outcome
from asrflow.cli.workspace import add_words, open_store
from asrflow.lineage.reproduce import Reproduction, reproduce
from asrflow.store.refs import LATEST, resolve
from asrflow.store.store import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "a key or its prefix, a name, a model file, or latest (the default)")
    parser.add_argument(
        "--scratch",
        type=Path,
        metavar="DIR",
        help="work in this folder and keep it, so that an interrupted rebuild resumes",
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    store, refs = open_store(arguments, at_most=1)
    artifact = resolve(store, refs[0] if refs else LATEST)
    with ExitStack() as stack:
        scratch = arguments.scratch or Path(stack.enter_context(_temporary_folder(store)))
        if (scratch / "artifacts").resolve() == store.folder.resolve():
            raise UserError(f"--scratch {scratch} is the workspace itself. Name another folder.")
        result = reproduce(store, artifact, scratch.absolute())
    _say_result(artifact.label, result)
    answer = {"stage": artifact.stage, "key": artifact.key, "matches": result.matches}
    return Outcome(answer | asdict(result), exit_status=0 if result.matches else 1)


def _temporary_folder(store: Store) -> "tempfile.TemporaryDirectory[str]":
    """Beside the store where possible: it has room for a model, and every node can reach it."""
    cache = store.root / "cache"
    if os.access(store.root, os.W_OK):
        cache.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(
        prefix="reproduce-", dir=cache if os.access(cache, os.W_OK) else None
    )


def _say_result(label: str, result: Reproduction) -> None:
    for title, lines in (
        ("Sources that have changed since:", result.changed_sources),
        ("Packages that have changed since:", result.changed_packages),
        (f"{label} was not rebuilt, as the result would be another artifact:", result.obstacles),
    ):
        if lines:
            say("\n  ".join([title, *lines]) + "\n")
    if result.files:
        rows = [(name, difference or "the same") for name, difference in result.files.items()]
        say_table(("file", "rebuilt"), rows)
        say(f"{label} " + ("is reproduced." if result.matches else "came out different."))
