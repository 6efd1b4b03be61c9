"""`asrflow diff`."""

import argparse

from asrflow.base.console import say, say_table
from asrflow.base.errors import UserError
from asrflow.cli.arguments import add_words, open_store
from asrflow.cli.commands import Outcome
from asrflow.lineage.diff import differences
from asrflow.scoring.tables import format_comparison
from asrflow.store.changes import format_value
from asrflow.store.refs import resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "the two artifacts to compare")


def execute(arguments: argparse.Namespace) -> Outcome:
    store, refs = open_store(arguments, at_most=2)
    if len(refs) < 2:
        raise UserError("`asrflow diff` compares two artifacts. Give two REFs from `asrflow list`.")
    first, second = (resolve(store, ref) for ref in refs)
    found = differences(store, first, second)
    say(f"A  {first.label}\nB  {second.label}\n")
    for title, part in found.parts.items():
        if not part:
            say(f"No difference in {title}.\n")
        elif title == "data":
            say_table(("data",), [(change.about_content(),) for change in part])
        else:
            digits = 4 if title == "scores" else 12
            rows = [(c.key, format_value(c.old, digits), format_value(c.new, digits)) for c in part]
            say_table((title, "A", "B"), rows)
    if len(decodings := set(found.decodings.values())) == 1:
        say(f"Both were scored with {decodings.pop()}.")
    for split, test in found.significance.items():
        say(f"{split}: {format_comparison('A', 'B', test, found.by_character)}")
    return Outcome(found.as_json())
