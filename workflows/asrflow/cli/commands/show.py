"""`asrflow show`."""

import argparse

from asrflow.base.console import (
    format_bytes,
    format_date,
    format_seconds,
    say,
    say_table,
    short_path,
)
from asrflow.cli.arguments import add_words, open_store
from asrflow.cli.commands import Outcome
from asrflow.lineage.tree import evaluation_of, lineage_tree, shown
from asrflow.pipeline.graph import headline
from asrflow.store.artifact import Artifact
from asrflow.store.changes import format_value, leaves
from asrflow.store.refs import LATEST, resolve

_MOST_FILES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "a key or its prefix, a name, a model file, or latest (the default)")


def execute(arguments: argparse.Namespace) -> Outcome:
    store, refs = open_store(arguments, at_most=1)
    artifact = resolve(store, refs[0] if refs else LATEST)
    say("\n".join(lineage_tree(store, artifact).lines()) + "\n")
    evaluation = evaluation_of(store, artifact)
    if evaluation and evaluation.label != artifact.label:
        say(f"scored   {headline(evaluation)} ({evaluation.label})")
    _say_origin(artifact)
    _say_details(artifact)
    return Outcome(shown(store, artifact))


def _say_origin(artifact: Artifact) -> None:
    record = artifact.record
    hardware, git = record["hardware"], record["git"]
    devices = ", ".join([f"{hardware['cores']} cores", *dict.fromkeys(hardware["gpus"])])
    say(f"path     {short_path(artifact.path)}")
    say(
        f"built    {format_date(artifact.created)}, in {format_seconds(record['seconds'])}, "
        f"on {hardware['host']} ({devices})"
    )
    if git:
        say(f"commit   {git['commit']}" + " with uncommitted changes" * git["dirty"])
    say("with     " + ", ".join(f"{name} {v}" for name, v in record["packages"].items()) + "\n")


def _say_details(artifact: Artifact) -> None:
    record = artifact.record
    reasons = {choice["key"]: choice["reason"] for choice in record["choices"]}
    say_table(
        ("setting", "value", "chosen because" if reasons else ""),
        [
            (key, format_value(value, 12), reasons.get(key, ""))
            for key, value in leaves(record["settings"])
        ],
    )
    figures = [(key, value) for key, value in leaves(artifact.metrics) if key.count(".") < 2]
    say_table(("metric", "value"), [(key, format_value(value)[:100]) for key, value in figures])
    files = [
        (name, format_bytes(facts["bytes"]), facts["sha256"][:16])
        for name, facts in record["files"].items()
    ]
    if len(files) > _MOST_FILES:
        files[_MOST_FILES:] = [(f"and {len(files) - _MOST_FILES:,} more", "", "")]
    say_table(("file", "size", "sha256"), files)
