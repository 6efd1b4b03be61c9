"""Commands that read text and run no model: `score` and `text`."""

import argparse
import textwrap
import unicodedata

from asrflow.base.console import say, say_table
from asrflow.cli.commands import Outcome, add_config_dir
from asrflow.config.compose import compose_config
from asrflow.config.overrides import files_and_overrides
from asrflow.scoring.transcripts import FORMATS

_MOST_CHARACTERS_SHOWN = 200


def score_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] REFERENCE HYPOTHESIS [HYPOTHESIS_B] [text.KEY=VALUE ...]"
    parser.add_argument(
        "words",
        nargs="+",
        metavar="FILE",
        help="id<TAB>text, a table, Kaldi text, sclite trn, or a manifest (text, pred_text)",
    )
    parser.add_argument(
        "--format",
        choices=FORMATS,
        help="of every file (default: detect it); `lines` has no ids and goes line by line",
    )
    parser.add_argument(
        "--normalise",
        action="store_true",
        help="normalise both sides as for training; text.* settings say how",
    )


def score_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.scoring.files import score_files
    from asrflow.scoring.tables import format_analysis, format_comparison, format_scores

    files, overrides = files_and_overrides(arguments.words)
    text = compose_config(overrides).text
    result = score_files(files, text, arguments.format, arguments.normalise)
    by_character = result["leading_rate"] == "cer"
    if "b" in result:
        systems = {f"A: {files[1]}": result, f"B: {files[2]}": result["b"]}
        details = format_comparison("A", "B", result["comparison"], by_character)
    else:
        systems, details = {str(files[1]): result}, format_analysis("errors", result, by_character)
    say(format_scores("system", systems, by_character))
    if details:
        say(f"\n{details}")
    return Outcome(result)


def text_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [FILE ...] [KEY=VALUE ...]"
    parser.add_argument(
        "words",
        nargs="*",
        metavar="FILE",
        help="manifests, tables, corpus folders or plain text (default: the configured corpus)",
    )
    add_config_dir(parser)
    parser.add_argument(
        "--top", type=int, default=20, metavar="N", help="rows in each table (default: 20)"
    )


def text_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.pipeline.text_preview import preview_text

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
    if kind in "CZ":
        return f"U+{ord(character):04X}"
    return f"◌{character}" if kind == "M" else character
