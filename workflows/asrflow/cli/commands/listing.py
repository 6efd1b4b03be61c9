"""`asrflow list`."""

import argparse

from asrflow.base.console import format_bytes, format_date, say, say_table
from asrflow.cli.arguments import add_words, open_store
from asrflow.cli.commands import Outcome
from asrflow.pipeline.graph import headline, stage_named


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "STAGE", "list only this stage")


def execute(arguments: argparse.Namespace) -> Outcome:
    store, stages = open_store(arguments, at_most=1)
    artifacts, named = store.artifacts(*(stage_named(name).name for name in stages)), store.named()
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
