"""The workspace's converted audio: one file a clip, named by content and shared by all merges."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.base.parallel import batched, parallel_map
from asrflow.corpus.records import Broken, Clip

LINK_NAME = "audio"
LISTING_NAME = "conversions.jsonl"
_CLIPS_PER_TASK = 32
_Conversion = tuple[str, Clip]


def converted_name(audio_id: str) -> str:
    return f"{audio_id[:2]}/{audio_id}.flac"


def convert_missing(listing: Path, folder: Path, workers: int) -> dict[str, Broken]:
    """Convert each listed clip that `folder` lacks. Returns the failures, by audio id."""
    clips, seconds = 0, 0.0
    for _, clip in _missing(listing, folder):
        clips, seconds = clips + 1, seconds + clip.frames / clip.rate
    if not clips:
        return {}
    from asrflow.corpus.audio.convert import BrokenAudioError, as_flac, require_space

    def convert(conversions: list[_Conversion]) -> tuple[int, dict[str, Broken]]:
        failed = {}
        for audio_id, clip in conversions:
            try:
                offset, duration = clip.start / clip.rate, clip.frames / clip.rate
                flac = as_flac(clip.path, offset, duration, clip.channel)
                with replacing(folder / converted_name(audio_id)) as scratch:
                    scratch.write_bytes(flac)
            except BrokenAudioError as error:
                failed[audio_id] = error.reason
        return len(conversions), failed

    folder.mkdir(parents=True, exist_ok=True)
    require_space(folder, clips, seconds)
    failures: dict[str, Broken] = {}
    tasks = batched(_missing(listing, folder), _CLIPS_PER_TASK)
    with progress("converting audio", clips, "clips") as bar:
        for count, failed in parallel_map(convert, tasks, workers):
            failures |= failed
            bar.advance(count)
    return failures


def restore_missing(listing: Path, folder: Path, workers: int) -> None:
    """Make a finished merge whole again, should its converted audio have been deleted."""
    if convert_missing(listing, folder, workers):
        raise UserError(
            f"audio that {listing.parent} needs is missing from {folder}, and its source no "
            "longer decodes. Delete that merge to have it rebuilt."
        )


def _missing(listing: Path, folder: Path) -> Iterator[_Conversion]:
    decode, prefix = msgspec.json.Decoder(_Conversion).decode, f"{folder}/"
    with listing.open("rb") as file:
        for audio_id, clip in map(decode, file):
            if not os.path.exists(prefix + converted_name(audio_id)):
                yield audio_id, clip
