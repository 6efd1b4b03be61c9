"""`asrflow gc`."""

import argparse

from asrflow.base.console import format_bytes, say, say_table
from asrflow.cli.arguments import add_words, open_store
from asrflow.cli.commands import Outcome
from asrflow.lineage.upkeep.gc import collect_garbage

_MOST_LINES = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser)
    parser.add_argument("--delete", action="store_true", help="delete, rather than only show")
    parser.add_argument(
        "--forget",
        action="append",
        default=[],
        metavar="NAME",
        help="let go of this name and what only it keeps; may be repeated",
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    store, _ = open_store(arguments, at_most=0)
    result = collect_garbage(store, arguments.delete, arguments.forget)
    if foreign := [(item.path.relative_to(store.root), item.reason) for item in result.left_alone]:
        say_table(("left alone", "why"), foreign[:_MOST_LINES])
    if foreign[_MOST_LINES:]:
        say(f"And {len(foreign) - _MOST_LINES:,} more, which --json lists.\n")
    rows = [
        (item.stage, item.key, format_bytes(item.bytes), result.descriptions[item.path])
        for item in result.artifacts
    ]
    if result.audio_bytes:
        rows.append(("converted", "", format_bytes(result.audio_bytes), "audio that nothing plays"))
    if rows:
        say_table(("stage", "key", "size", "what"), rows)
    if not rows:
        say("Nothing to free.")
    elif result.deleted:
        say(f"Freed {format_bytes(result.bytes)}.")
    else:
        say(f"Nothing was deleted. With --delete, this would free {format_bytes(result.bytes)}.")
    return Outcome(result.as_json())
