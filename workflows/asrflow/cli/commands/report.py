"""`asrflow report`."""

import argparse
from pathlib import Path

from asrflow.base.console import say
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.cli.outcome import Outcome
from asrflow.cli.report_content import report_content
from asrflow.cli.summary import short_path
from asrflow.cli.workspace import add_words, open_store
from asrflow.report.page import render_report
from asrflow.store.artifact import Artifact
from asrflow.store.refs import LATEST, resolve
from asrflow.store.store import Store
from asrflow.sweep.leaderboard import SWEEP_FILE, newest_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "an artifact or a sweep's folder (default: the latest model or sweep)")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: report.html in the workspace"
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    store, refs = open_store(arguments, at_most=1)
    output = (arguments.output or store.root / "report.html").absolute()
    if output.is_dir() or output.resolve().is_relative_to(store.folder.resolve()):
        raise UserError(f"--output {output}: name a file, outside {store.folder}.")
    artifact, sweep = _subject(store, refs[0] if refs else None)
    page = render_report(report_content(store, artifact, sweep))
    with replacing(output) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    say(f"Wrote {short_path(output)}")
    return Outcome({"path": str(output), "sweep": sweep and str(sweep)})


def _subject(store: Store, ref: str | None) -> tuple[Artifact | None, Path | None]:
    for folder in (Path(ref), store.root / "sweeps" / ref) if ref else ():
        if (folder / SWEEP_FILE).is_file():
            return None, folder.absolute()
    artifact = resolve(store, ref or LATEST)
    if ref is None and (sweep := newest_sweep(store.root, artifact, or_later=True)):
        return None, sweep
    return artifact, newest_sweep(store.root, artifact)
