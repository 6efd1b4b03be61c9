"""`asrflow text`: what normalisation does to a corpus, before any training."""

import argparse
import textwrap
import unicodedata
from pathlib import Path

from asrflow.base.console import say, say_table
from asrflow.cli.commands import Outcome
from asrflow.config.compose import compose_config
from asrflow.config.overrides import files_and_overrides
from asrflow.pipeline.text_preview import preview_text

_MOST_CHARACTERS_SHOWN = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [FILE ...] [KEY=VALUE ...]"
    parser.add_argument(
        "words",
        nargs="*",
        metavar="FILE",
        help="manifests, tables, corpus folders or plain text (default: the configured corpus)",
    )
    parser.add_argument("--config-dir", "-cd", type=Path, help="a folder of further configs")
    parser.add_argument(
        "--top", type=int, default=20, metavar="N", help="rows in each table (default: 20)"
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    paths, overrides = files_and_overrides(arguments.words)
    result = preview_text(compose_config(overrides, arguments.config_dir), paths, arguments.top)
    say(
        f"Sentences: {result.sentences:,}. Changed in more than case and punctuation: "
        f"{result.changed:,}. Left with no words: {result.emptied:,}.\n"
    )
    if result.changes:
        say_table(
            ("count", "written", "becomes", "example"),
            [(f"{c.count:,}", c.written, c.normalised or "-", c.example) for c in result.changes],
        )
    if result.unspelt:
        say(f"Numbers and signs that stay as written: {result.unspelt_count:,}.")
        say_table(
            ("count", "token", "example"),
            [(f"{u.count:,}", u.token[:40], u.example) for u in result.unspelt],
        )
    _say_characters("Characters that remain", result.characters)
    _say_characters("Characters that are gone", result.removed_characters)
    outside = {character: result.characters[character] for character in result.outside_alphabet}
    _say_characters("Outside text.alphabet, so their training rows are left out", outside)
    return Outcome(result.as_json())


def _say_characters(title: str, counts: dict[str, int]) -> None:
    if not counts:
        return
    cells = [f"{_visible(character)}\0{count:,}" for character, count in counts.items()]
    if len(cells) > _MOST_CHARACTERS_SHOWN:  # The rarest are the likeliest to be mistakes.
        half = _MOST_CHARACTERS_SHOWN // 2
        cells[half:-half] = ["…"]
    lines = textwrap.fill("  ".join(cells), 96, break_on_hyphens=False).replace("\0", " ")
    say(f"{title} ({len(counts):,}):\n{textwrap.indent(lines, '  ')}")


def _visible(character: str) -> str:
    kind = unicodedata.category(character)[0]
    return f"U+{ord(character):04X}" if kind in "CZ" else "◌" * (kind == "M") + character
