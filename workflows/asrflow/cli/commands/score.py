"""`asrflow score`: hypotheses against references, with no model."""

import argparse

from asrflow.base.console import say
from asrflow.cli.commands import Outcome
from asrflow.config.compose import compose_config
from asrflow.config.overrides import files_and_overrides
from asrflow.scoring.files import score_files
from asrflow.scoring.tables import format_analysis, format_comparison, format_scores
from asrflow.scoring.transcripts import FORMATS
from asrflow.text.normalise import Normaliser


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def execute(arguments: argparse.Namespace) -> Outcome:
    files, overrides = files_and_overrides(arguments.words)
    text = compose_config(overrides).text
    normalise = Normaliser(text) if arguments.normalise else None
    result = score_files(files, arguments.format, normalise, text.language)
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
