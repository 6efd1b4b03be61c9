"""`asrflow transcribe`: audio files, folders or manifests in, text out."""

import argparse
import json
import math
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrflow.acoustic.chatter import chatter_to
from asrflow.base.console import note, progress, say
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.cli.commands.from_model import add_model_argument
from asrflow.cli.file_arguments import files_and_overrides
from asrflow.cli.outcome import Outcome
from asrflow.config.compose import compose_config
from asrflow.corpus.audio.stream import Recording, UnreadableAudioError
from asrflow.pipeline.pinning import pinned_run
from asrflow.pipeline.transcribe import (
    Request,
    Transcriber,
    Transcription,
    find_requests,
    language_model_for,
)
from asrflow.text.subtitles import as_srt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="+",
        metavar="FILE",
        help="audio files, folders and NeMo manifests; settings such as root=DIR may be among them",
    )
    add_model_argument(parser)
    parser.add_argument("--config-dir", "-cd", type=Path, help="a folder of further configs")
    parser.add_argument("--names", action="store_true", help="print FILE<TAB>text")
    parser.add_argument("--srt", type=Path, metavar="DIR", help="write subtitles into this folder")
    parser.add_argument(
        "--manifest", type=Path, metavar="FILE", help="write a NeMo manifest with pred_text"
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    paths, overrides = files_and_overrides(arguments.words)
    if not paths:
        raise UserError("there is nothing to transcribe. Name audio files, folders or a manifest.")
    _check_outputs(arguments, paths)
    asked = compose_config(overrides, arguments.config_dir)
    run = pinned_run(arguments.ref, asked, overrides)
    requests = list(find_requests(paths))
    # Only on request, whatever decoding the model was first evaluated with.
    language_model = language_model_for(run) if asked.decoding.uses_lm else None

    files, failed, rows = [], [], []
    subtitle_names = _subtitle_names(requests)
    seconds = math.ceil(sum(request.recording.stated_seconds() for request in requests))
    with tempfile.TemporaryDirectory() as scratch, chatter_to(Path(scratch) / "nemo.log"):
        transcriber = Transcriber(run, language_model)
        with progress("transcribing", seconds, "s of audio") as bar:
            for request, subtitle_name in zip(requests, subtitle_names, strict=True):
                name = _name(request.recording)
                try:
                    heard = transcriber.transcribe(request, bar.advance)
                except UnreadableAudioError as error:
                    note(f"error: {name} cannot be transcribed: {error}.")
                    failed.append({"audio_filepath": request.recording.path, "reason": str(error)})
                    if not arguments.names:
                        say()
                    continue
                say(f"{name}\t{heard.text}" if arguments.names else heard.text)
                if arguments.srt:
                    _write(arguments.srt / subtitle_name, as_srt(heard.words, heard.seconds))
                place = _place(request.recording, heard)
                rows.append({**request.fields, **place, "pred_text": heard.text})
                if arguments.json:
                    files.append(
                        {**place, "text": heard.text, "words": [*map(asdict, heard.words)]}
                    )
    if arguments.manifest:
        _write(arguments.manifest, "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in rows))
    if failed:
        note(f"error: {len(failed):,} of {len(requests):,} recordings could not be read.")
    return Outcome({"files": files, "failed": failed}, UserError.exit_status if failed else 0)


def _check_outputs(arguments: argparse.Namespace, inputs: Sequence[Path]) -> None:
    """Before the work, not after an hour of it."""
    if (folder := arguments.srt) and folder.exists() and not folder.is_dir():
        raise UserError(f"--srt {folder} is a file. Name a folder for the subtitles.")
    if (manifest := arguments.manifest) and (
        manifest.is_dir() or any(manifest.resolve() == path.resolve() for path in inputs)
    ):
        raise UserError(f"--manifest {manifest} is a folder or one of the inputs. Name a new file.")
    for folder in filter(None, (arguments.srt, manifest and manifest.parent)):
        folder.mkdir(parents=True, exist_ok=True)


def _name(recording: Recording) -> str:
    return recording.path + (f"@{recording.offset:.3f}" if recording.offset else "")


def _place(recording: Recording, heard: Transcription) -> dict[str, Any]:
    segment = {} if recording.offset is None else {"offset": recording.offset}
    path = os.path.abspath(recording.path)
    return {"audio_filepath": path, **segment, "duration": round(heard.seconds, 4)}


def _subtitle_names(requests: Sequence[Request]) -> Iterator[str]:
    """After the audio file, with a number where two have one name."""
    uses: Counter[str] = Counter()
    for request in requests:
        name = stem = Path(request.recording.path).stem
        # Some file systems do not tell capitals from small letters.
        while uses[name.casefold()]:
            uses[stem.casefold()] += 1
            name = f"{stem}-{uses[stem.casefold()]}"
        uses[name.casefold()] = 1
        yield f"{name}.srt"


def _write(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
