"""`asrflow transcribe`: audio files, folders, manifests or a pipe in, text out."""

import argparse
import io
import sys
from pathlib import Path

from asrflow.base.console import note, say
from asrflow.base.errors import UserError
from asrflow.cli.commands import Outcome, add_config_dir, add_model_argument
from asrflow.config.compose import compose_config
from asrflow.config.overrides import files_and_overrides
from asrflow.pipeline.decoding.live import transcribe_stream
from asrflow.pipeline.run import Run
from asrflow.pipeline.transcribe import (
    FailedFile,
    TranscribedFile,
    Transcription,
    transcribe,
    written_form_for,
)
from asrflow.pipeline.work import run_to_transcribe
from asrflow.text.subtitles import Word, join_texts, within

_PIPE = "-"


def transcribe_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="+",
        metavar="FILE",
        help="audio files, folders, manifests, tables or - for a pipe, and settings like root=DIR",
    )
    add_model_argument(parser, takes_hugging_face=True)
    add_config_dir(parser)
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
        "--raw-rate", type=int, metavar="HZ", help="the pipe has mono 16-bit PCM with no header"
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="replace files that asrflow did not write, or that were edited",
    )


def transcribe_command(arguments: argparse.Namespace) -> Outcome:
    paths, overrides = files_and_overrides(arguments.words)
    asked = compose_config(overrides, arguments.config_dir)
    if is_piped := _PIPE in arguments.words:
        _check_pipe(arguments, paths)
    elif arguments.raw_rate is not None:
        raise UserError("--raw-rate is for audio from a pipe. Give - in place of the files.")
    run = run_to_transcribe(asked, overrides, arguments.ref)
    if is_piped:
        return _transcribe_pipe(run, arguments)

    def show(file: TranscribedFile | FailedFile) -> None:
        if isinstance(file, TranscribedFile):
            say(f"{file.name}\t{file.text}" if arguments.names else file.text)
            return
        note(f"error: {file.name} cannot be transcribed: {file.reason}.")
        if not arguments.names:
            say()

    result = transcribe(
        run,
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


def _check_pipe(arguments: argparse.Namespace, paths: list[Path]) -> None:
    if len(paths) > 1:
        raise UserError("- reads one stream from a pipe, and cannot be given beside files.")
    for flag in ("names", "srt", "manifest"):
        if getattr(arguments, flag):
            raise UserError(f"--{flag} is for files. Save the audio, or use --json for its times.")
    if sys.stdin is None or sys.stdin.isatty():
        raise UserError(
            "- reads audio from a pipe, and none is connected. Use it as in "
            "`arecord -f S16_LE -r 16000 | asrflow transcribe -`."
        )


def _transcribe_pipe(run: Run, arguments: argparse.Namespace) -> Outcome:
    is_written = arguments.written_form or arguments.language
    form = written_form_for(run, arguments.language) if is_written else None
    kept: list[Word] = []
    last = ""

    def show(words: list[Word], at_pause: bool) -> None:
        nonlocal last
        if words:
            # The word before decides whether a space is due.
            say(join_texts([last, *(word.word for word in words)]).removeprefix(last), end="")
            last = join_texts([words[-1].word])
        if at_pause and last:
            say()
            last = ""
        if arguments.json:
            kept.extend(words)

    # Python cannot exit while a thread waits in a buffered read.
    stream = io.FileIO(sys.stdin.fileno(), closefd=False)
    seconds = transcribe_stream(run, stream, show, arguments.raw_rate, form)
    text = join_texts(word.word for word in kept)
    file = TranscribedFile(_PIPE, _PIPE, None, None, round(seconds, 4), text, within(kept, seconds))
    return Outcome(Transcription([file]).as_json())
