"""`asrflow diff`."""

import argparse
from dataclasses import asdict
from typing import Any

from asrflow.base.console import say, say_table
from asrflow.base.errors import UserError
from asrflow.cli.outcome import Outcome
from asrflow.cli.workspace import add_words, open_store
from asrflow.lineage.tree import differences
from asrflow.pipeline.stages.evaluate.results import (
    SCORED_SPLITS,
    compare_evaluations,
    leading_rate,
)
from asrflow.scoring.tables import format_comparison
from asrflow.store.artifact import Artifact
from asrflow.store.changes import format_value
from asrflow.store.refs import resolve
from asrflow.store.store import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "the two artifacts to compare")


def execute(arguments: argparse.Namespace) -> Outcome:
    store, refs = open_store(arguments, at_most=2)
    if len(refs) < 2:
        raise UserError("`asrflow diff` compares two artifacts. Give two REFs from `asrflow list`.")
    first, second = (resolve(store, ref) for ref in refs)
    found = differences(store, first, second)
    say(f"A  {first.label}\nB  {second.label}\n")
    parts = {
        "settings": found.settings,
        "data": found.data,
        "scores": found.scores,
        "software": found.software,
    }
    for title, part in parts.items():
        if not part:
            say(f"No difference in {title}.\n")
        elif title == "data":
            say_table(("data",), [(change.about_content(),) for change in part])
        else:
            digits = 4 if title == "scores" else 12
            rows = [(c.key, format_value(c.old, digits), format_value(c.new, digits)) for c in part]
            say_table((title, "A", "B"), rows)
    return Outcome(
        {
            "a": first.label,
            "b": second.label,
            **{
                title: {change.key: {"a": change.old, "b": change.new} for change in part}
                for title, part in parts.items()
            },
            "significance": _test_gaps(store, *found.evaluations) if found.evaluations else {},
        }
    )


def _test_gaps(store: Store, first: Artifact, second: Artifact) -> dict[str, Any]:
    if first.key == second.key:
        return {}
    tests = {}
    for split in SCORED_SPLITS:
        if comparison := compare_evaluations(store.checked(first), store.checked(second), split):
            tests[split] = asdict(comparison)
            by_character = leading_rate(first) == "cer"
            say(f"{split}: {format_comparison('A', 'B', tests[split], by_character)}")
    return tests
