"""`asrflow verify`."""

import argparse
from pathlib import Path

from asrflow.base.console import progress, say, warn
from asrflow.cli.outcome import Outcome
from asrflow.cli.workspace import add_words, open_store
from asrflow.lineage.upkeep import damaged_conversions
from asrflow.store.artifact import Artifact, DamagedArtifact, label_of
from asrflow.store.integrity import stray_files
from asrflow.store.refs import locate
from asrflow.store.store import Store

_MOST_LINES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "check only these and what they were made from")


def execute(arguments: argparse.Namespace) -> Outcome:
    store, refs = open_store(arguments, at_most=None)
    chosen = [locate(store, ref) for ref in refs]
    lineage = [each.path for artifact in chosen for each in (artifact, *store.ancestors(artifact))]
    folders = list(dict.fromkeys(lineage)) if refs else store.folders()
    damaged, sound_audio = {}, set[str]()
    with progress("Verifying", len(folders), "artifacts") as bar:
        for folder in folders:
            if damage := _damage_in(store, folder, sound_audio):
                damaged[label_of(folder)] = damage
            bar.advance()
    for label, damage in damaged.items():
        say("\n".join(f"{label}: {line}" for line in damage[:_MOST_LINES]))
        if damage[_MOST_LINES:]:
            say(f"{label}: and {len(damage) - _MOST_LINES:,} more, which --json lists")
    if damaged:
        say(
            f"\n{len(damaged):,} of {len(folders):,} artifacts are damaged. Restore each from a "
            f"copy, or delete its folder in {store.folder} to have it rebuilt."
        )
    else:
        say(f"{len(folders):,} artifacts checked, none damaged.")
    return Outcome({"checked": len(folders), "damaged": damaged}, exit_status=1 if damaged else 0)


def _damage_in(store: Store, folder: Path, sound_audio: set[str]) -> list[str]:
    try:
        artifact = Artifact.open(folder)
    except DamagedArtifact as error:
        return [error.damage]
    if stray := stray_files(artifact):
        warn(f"{artifact.label} holds files that are no part of it: {', '.join(stray[:5])}")
    for source in artifact.record["inputs"].values():
        if not (store.folder / source["stage"] / source["key"]).is_dir():
            warn(
                f"{artifact.label} was made from {source['stage']}/{source['key']}, which is gone."
            )
    damage = store.damage_of(artifact)
    if artifact.stage == "merge" and not damage:
        return damaged_conversions(store, folder, sound_audio)
    return damage
