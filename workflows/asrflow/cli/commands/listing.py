"""`asrflow list`."""

import argparse

from asrflow.base.console import say, say_table
from asrflow.base.errors import UserError
from asrflow.cli.outcome import Outcome
from asrflow.cli.units import format_bytes, format_date
from asrflow.cli.workspace import add_words, open_store
from asrflow.lineage.tree import headline
from asrflow.pipeline.stages import STAGES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "STAGE", "list only this stage")


def execute(arguments: argparse.Namespace) -> Outcome:
    store, stages = open_store(arguments, at_most=1)
    if stages and stages[0] not in STAGES:
        raise UserError(f"there is no stage {stages[0]!r}. Choose from: {', '.join(STAGES)}.")
    artifacts, named = store.artifacts(*stages), store.named()
    if artifacts:
        say_table(
            ("stage", "key", "names", "created", "size", "what"),
            [
                (
                    artifact.stage,
                    artifact.key,
                    ", ".join(named.get(artifact.label, ())),
                    format_date(artifact.created),
                    format_bytes(artifact.bytes),
                    headline(artifact),
                )
                for artifact in artifacts
            ],
        )
    size = format_bytes(sum(artifact.bytes for artifact in artifacts))
    say(f"{len(artifacts):,} artifacts, {size}, in {store.folder}")
    listed = [
        {
            "stage": artifact.stage,
            "key": artifact.key,
            "path": str(artifact.path),
            "names": named.get(artifact.label, []),
            "created": artifact.created,
            "bytes": artifact.bytes,
            "metrics": artifact.metrics,
        }
        for artifact in (artifacts if arguments.json else ())
    ]
    return Outcome({"artifacts": listed})
