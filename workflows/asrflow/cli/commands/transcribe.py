"""`asrflow transcribe`: audio files, folders or manifests in, text out."""

import argparse
from pathlib import Path

from asrflow.base.console import note, say
from asrflow.base.errors import UserError
from asrflow.cli.arguments import add_model_argument
from asrflow.cli.commands import Outcome
from asrflow.config.compose import compose_config
from asrflow.config.overrides import files_and_overrides
from asrflow.pipeline.transcribe import FailedFile, TranscribedFile, transcribe
from asrflow.pipeline.work import Work


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="+",
        metavar="FILE",
        help="audio files, folders, manifests and tables, with any settings such as root=DIR",
    )
    add_model_argument(parser, takes_hugging_face=True)
    parser.add_argument("--config-dir", "-cd", type=Path, help="a folder of further configs")
    parser.add_argument("--names", action="store_true", help="print FILE<TAB>text")
    parser.add_argument("--srt", type=Path, metavar="DIR", help="write subtitles into this folder")
    parser.add_argument(
        "--manifest", type=Path, metavar="FILE", help="write a NeMo manifest with pred_text"
    )
    parser.add_argument(
        "--written-form", action="store_true", help="write numbers, dates and amounts as people do"
    )
    parser.add_argument(
        "--language", metavar="CODE", help="written form in this language (default: the model's)"
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="replace files that asrflow did not write, or that were edited",
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    paths, overrides = files_and_overrides(arguments.words)
    asked = compose_config(overrides, arguments.config_dir)

    def show(file: TranscribedFile | FailedFile) -> None:
        if isinstance(file, TranscribedFile):
            say(f"{file.name}\t{file.text}" if arguments.names else file.text)
            return
        note(f"error: {file.name} cannot be transcribed: {file.reason}.")
        if not arguments.names:
            say()

    result = transcribe(
        Work((), tuple(overrides), arguments.ref).new_run(asked),
        paths,
        srt=arguments.srt,
        manifest=arguments.manifest,
        force=arguments.force,
        written_form=arguments.written_form,
        language=arguments.language,
        keep_words=arguments.json,
        on_result=show,
    )
    if failed := len(result.failed):
        note(f"error: {failed:,} of {failed + len(result.files):,} recordings could not be read.")
    return Outcome(result.as_json(), UserError.exit_status if failed else 0)
