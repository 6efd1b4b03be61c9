"""`asrflow gc`."""

import argparse

from asrflow.base.console import say, say_table
from asrflow.base.errors import UserError
from asrflow.cli.outcome import Outcome
from asrflow.cli.units import format_bytes
from asrflow.cli.workspace import add_words, open_store
from asrflow.lineage.tree import headline
from asrflow.lineage.upkeep import (
    delete_conversions,
    inputs_of_unfinished_runs,
    unused_conversions,
)
from asrflow.store.artifact import Artifact, DamagedArtifact
from asrflow.store.garbage import Garbage, delete_garbage, find_garbage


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
    forgotten, names = set(arguments.forget), store.names()
    if unknown := sorted(forgotten - names.keys()):
        raise UserError(f"--forget {unknown[0]}: no such name. There are: {', '.join(names)}.")
    wanted = {label for label, its_names in store.named().items() if set(its_names) - forgotten}
    garbage = find_garbage(store, wanted | inputs_of_unfinished_runs(store.root))
    descriptions = {item: _describe(item) for item in garbage}
    if arguments.delete:
        for name in forgotten:
            store.drop_name(name)
        garbage = delete_garbage(store, garbage)
        audio_bytes = delete_conversions(store)
    else:
        clips = unused_conversions(store, going=[item.path for item in garbage])
        audio_bytes = sum(clip.lstat().st_size for clip in clips)
    total = audio_bytes + sum(item.bytes for item in garbage)
    rows = [
        (item.stage, item.key, format_bytes(item.bytes), descriptions[item]) for item in garbage
    ]
    if audio_bytes:
        rows.append(("converted", "", format_bytes(audio_bytes), "audio that no merge plays"))
    if rows:
        say_table(("stage", "key", "size", "what"), rows)
    if not rows:
        say("Nothing to free.")
    elif arguments.delete:
        say(f"Freed {format_bytes(total)}.")
    else:
        say(f"Nothing was deleted. With --delete, this would free {format_bytes(total)}.")
    listed = [
        {"stage": item.stage, "key": item.key, "path": str(item.path), "bytes": item.bytes}
        for item in garbage
    ]
    return Outcome({"deleted": arguments.delete, "bytes": total, "artifacts": listed})


def _describe(item: Garbage) -> str:
    if item.is_leftover:
        return "left by a killed process"
    try:
        return headline(Artifact.open(item.path))
    except DamagedArtifact:
        return "damaged"
