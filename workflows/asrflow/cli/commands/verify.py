"""`asrflow verify`."""

import argparse
from dataclasses import asdict

from asrflow.base.console import say
from asrflow.cli.arguments import add_words, open_store
from asrflow.cli.commands import Outcome
from asrflow.lineage.upkeep.verify import verify_store

_MOST_LINES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "check only these and what they were made from")


def execute(arguments: argparse.Namespace) -> Outcome:
    store, refs = open_store(arguments, at_most=None)
    result = verify_store(store, refs)
    for label, damage in result.damaged.items():
        say("\n".join(f"{label}: {line}" for line in damage[:_MOST_LINES]))
        if damage[_MOST_LINES:]:
            say(f"{label}: and {len(damage) - _MOST_LINES:,} more, which --json lists")
    if result.damaged:
        say(
            f"\n{len(result.damaged):,} of {result.checked:,} artifacts are damaged. Restore each "
            f"from a copy, or move its folder out of {store.folder} to have it rebuilt.\n"
            "Put your own audio back where it was. Delete a damaged clip in converted/, and the "
            "next merge makes it again."
        )
    else:
        say(f"{result.checked:,} artifacts checked, none damaged.")
    return Outcome(asdict(result), exit_status=1 if result.damaged else 0)
