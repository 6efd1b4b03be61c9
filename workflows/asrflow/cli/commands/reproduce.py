"""`asrflow reproduce`."""

import argparse
from pathlib import Path

from asrflow.base.console import say, say_table
from asrflow.cli.arguments import add_words, open_store
from asrflow.cli.commands import Outcome
from asrflow.lineage.reproduce import Reproduction, reproduce
from asrflow.store.refs import LATEST, resolve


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
    result = reproduce(store, artifact, arguments.scratch)
    _say_result(artifact.label, result)
    return Outcome(result.as_json(), exit_status=0 if result.matches else 1)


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
