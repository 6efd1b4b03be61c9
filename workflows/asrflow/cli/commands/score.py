"""`asrflow score`: hypotheses against references, with no model."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrflow.base.console import say, warn
from asrflow.base.errors import UserError
from asrflow.cli.file_arguments import files_and_overrides
from asrflow.cli.outcome import Outcome
from asrflow.config.compose import compose_config
from asrflow.scoring.analysis import analyse, overall_scores
from asrflow.scoring.bootstrap import compare
from asrflow.scoring.matching import Matched, match, refuse_repeated_ids
from asrflow.scoring.tables import format_analysis, format_comparison, format_scores, rate_names
from asrflow.scoring.transcripts import FORMATS, Transcript, read_transcripts
from asrflow.text.normalise import Normaliser
from asrflow.text.scripts import is_unspaced

_NAMED_IDS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] REFERENCE HYPOTHESIS [HYPOTHESIS_B] [text.KEY=VALUE ...]"
    parser.add_argument(
        "words",
        nargs="+",
        metavar="FILE",
        help="id<TAB>text, Kaldi text, sclite trn, or a NeMo manifest (text, pred_text)",
    )
    parser.add_argument("--format", choices=FORMATS, help="of every file (default: detect it)")
    parser.add_argument(
        "--normalise",
        action="store_true",
        help="normalise both sides as for training; text.* settings say how",
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    files, overrides = files_and_overrides(arguments.words)
    if len(files) not in (2, 3):
        raise UserError(
            f"score takes a reference and one or two hypothesis files, not {len(files)} in all. "
            "Name a manifest that has both text and pred_text twice."
        )
    text_settings = compose_config(overrides).text
    tidy: Callable[[str], str] = Normaliser(text_settings) if arguments.normalise else str
    references = _read(files[0], "text", arguments.format)
    systems = [
        _paired(files[0], references, path, _read(path, "pred_text", arguments.format), tidy)
        for path in files[1:]
    ]
    alphabet = "".join(
        {letter for row in systems[0].rows for letter in "".join(row.reference.split())}
    )
    if not alphabet:
        raise UserError(f"{files[0]} has ids but no words. Each line needs an id, then the text.")
    by_character = is_unspaced(text_settings.language, alphabet)

    results = [_result(system, by_character) for system in systems]
    labels = [f"{letter}: {path}" for letter, path in zip("AB", files[1:], strict=False)]
    if len(results) == 1:
        say(format_scores("system", {str(files[1]): results[0]}, by_character))
        if details := format_analysis("errors", results[0], by_character):
            say(f"\n{details}")
        return Outcome(results[0])
    first, second = ([row.counts for row in system.rows] for system in systems)
    comparison = asdict(compare(first, second, by_character))
    say(format_scores("system", dict(zip(labels, results, strict=True)), by_character))
    say("\n" + format_comparison("A", "B", comparison, by_character))
    return Outcome({**results[0], "b": results[1], "comparison": comparison})


def _read(path: Path, text_key: str, file_format: str | None) -> list[Transcript]:
    transcripts = read_transcripts(path, text_key, file_format)
    if not transcripts:
        raise UserError(f"{path} has a header and no rows.")
    refuse_repeated_ids(path, transcripts)
    return transcripts


def _paired(
    reference_path: Path,
    references: Sequence[Transcript],
    path: Path,
    hypotheses: Sequence[Transcript],
    tidy: Callable[[str], str],
) -> Matched:
    matched = match(references, hypotheses, tidy)
    if len(matched.without_hypothesis) == len(references):
        raise UserError(
            f"{reference_path} and {path} have no id in common: their first are "
            f"{references[0].ids[0]!r} and {hypotheses[0].ids[0]!r}. "
            "Check the files, or name their format with --format."
        )
    if ids := matched.without_hypothesis:
        warn(f"{path} lacks {_listed(ids)}. Their words count as deletions.")
    if ids := matched.without_reference:
        warn(f"{reference_path} lacks {_listed(ids)}. Those rows of {path} are not scored.")
    capitals = [
        any(text != text.lower() for text in side)
        for side in zip(*((row.reference, row.hypothesis) for row in matched.rows), strict=True)
    ]
    if capitals[0] != capitals[1]:
        warn(
            f"only {reference_path if capitals[0] else path} has capital letters, and they count "
            "as errors. --normalise treats both sides alike."
        )
    return matched


def _listed(ids: Sequence[str]) -> str:
    more = ", ... (--json lists them all)" if len(ids) > _NAMED_IDS else ""
    return f"{len(ids):,} of the ids: {', '.join(ids[:_NAMED_IDS])}{more}"


def _result(system: Matched, by_character: bool) -> dict[str, Any]:
    return {
        **overall_scores(system.rows),
        "leading_rate": rate_names(by_character)[0],
        "missing_hypotheses": system.without_hypothesis,
        "missing_references": system.without_reference,
        **analyse(system.rows, by_character),
    }
