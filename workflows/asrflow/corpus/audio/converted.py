"""The workspace's converted audio: one file a clip, named by content and shared by all merges."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import soundfile

from asrflow.base.console import format_bytes, progress
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.base.parallel import batched, parallel_map
from asrflow.corpus.audio.check import check_file
from asrflow.corpus.audio.facts import FACTS, Facts, FactsTable, State, stamp, stamps_of
from asrflow.corpus.records import Broken, Clip
from asrflow.io.audio.file import AudioError
from asrflow.io.audio.formats import SAMPLE_RATE
from asrflow.io.audio.mono import as_pcm

LINK_NAME = "audio"
LISTING_NAME = "conversions.jsonl"
_CLIPS_PER_TASK = 32
_CLIPS_AT_ONCE = 50_000
_Conversion = tuple[str, Clip]
_decode_conversion = msgspec.json.Decoder(_Conversion).decode
# Speech takes about 0.55 of its PCM size as FLAC; noisy speech takes more.
_FLAC_BYTES_PER_SECOND = 0.75 * 2 * SAMPLE_RATE
_BYTES_PER_FILE = 4096


def converted_name(audio_id: str) -> str:
    return f"{audio_id[:2]}/{audio_id}.flac"


class ConvertedAudio:
    """A folder of clips. One that has changed since it was last found sound is decoded again."""

    def __init__(self, folder: Path, cache_dir: Path, workers: int) -> None:
        self.folder, self._workers = folder, workers
        self._sound = FactsTable(cache_dir / "audio" / "converted")

    def complete(self, listing: Path) -> dict[str, Broken]:
        """Convert each listed clip that is missing or damaged. Returns the failures, by id."""
        total, missing, seconds = 0, 0, 0.0
        for audio_id, clip in self._in_doubt(listing):
            total += 1
            if not os.path.exists(self._path(audio_id)):
                missing, seconds = missing + 1, seconds + clip.frames / clip.rate
        if not total:
            return {}
        self.folder.mkdir(parents=True, exist_ok=True)
        require_space(self.folder, missing, seconds)
        failures: dict[str, Broken] = {}
        stamps: list[int] = []
        tasks = batched(self._in_doubt(listing), _CLIPS_PER_TASK)
        with progress("converting audio", total, "clips") as bar:
            for done, failed in parallel_map(self._convert, tasks, self._workers):
                stamps += done
                failures |= failed
                bar.advance(len(done) + len(failed))
        facts = np.array([Facts(State.READY)], FACTS).repeat(len(stamps))
        self._sound.add(np.array(stamps, np.uint64), facts)
        return failures

    def restore(self, listing: Path) -> None:
        """Make a finished merge whole again, should its clips have been deleted or damaged."""
        if self.complete(listing):
            raise UserError(
                f"audio that {listing.parent} needs is missing from {self.folder}, and its source "
                "no longer decodes. Delete that merge to have it rebuilt."
            )

    def _path(self, audio_id: str) -> str:
        return f"{self.folder}/{converted_name(audio_id)}"

    def _in_doubt(self, listing: Path) -> Iterator[_Conversion]:
        """In the order of their sources, since some can only be decoded from their start."""
        with listing.open("rb") as file:
            for batch in batched(map(_decode_conversion, file), _CLIPS_AT_ONCE):
                facts, _ = self._sound.look_up(stamps_of([self._path(each[0]) for each in batch]))
                in_doubt = compress(batch, (facts["state"] != State.READY).tolist())
                yield from sorted(in_doubt, key=lambda each: (each[1].path, each[1].start))

    def _convert(self, conversions: list[_Conversion]) -> tuple[list[int], dict[str, Broken]]:
        """The stamps of the clips that are now sound, and the failures."""
        stamps, failed = [], {}
        for audio_id, clip in conversions:
            path, duration = self._path(audio_id), clip.frames / clip.rate
            try:
                if check_file(path, decode=True).frames < round(duration * SAMPLE_RATE):
                    with replacing(Path(path)) as scratch:
                        # By this comment `gc` knows a clip that no merge lists.
                        offset, comment = clip.start / clip.rate, f"asrflow {audio_id}"
                        write_flac(scratch, clip.path, offset, duration, clip.channel, comment)
                stamps.append(stamp(path))
            except AudioError as error:
                failed[audio_id] = Broken[error.fault.name]
        return stamps, failed


def write_flac(
    target: Path | BinaryIO,
    path: str,
    offset: float,
    duration: float,
    channel: int | None,
    comment: str = "",
) -> None:
    """Raises AudioError where the source does not decode."""
    file = os.fsencode(target) if isinstance(target, Path) else target
    try:
        with soundfile.SoundFile(file, "w", SAMPLE_RATE, 1, "PCM_16", format="FLAC") as flac:
            if comment:
                flac.comment = comment
            with reading_checked(path):  # libsndfile raises no OSError as it writes.
                for block in as_pcm(path, offset, duration, channel):
                    flac.write(block)
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"{target} cannot be written ({error.error_string}) Check its disk's space and rights."
        ) from error


@contextmanager
def reading_checked(path: str) -> Iterator[None]:
    """A read error is not the row's fault and may pass, yet a merge without the row would stay."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{path} was checked but cannot be read now ({error.strerror}). Run the command again."
        ) from error


def require_space(folder: Path, clips: int, seconds: float) -> None:
    """Refuse at once what would otherwise fill the disk hours later."""
    needed = seconds * _FLAC_BYTES_PER_SECOND + clips * _BYTES_PER_FILE
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"not enough disk space: {clips:,} clips ({seconds / 3600:,.2f} h) need about "
            f"{format_bytes(round(needed))} as 16 kHz FLAC, and {folder} has "
            f"{format_bytes(free)} free. Free some space, or set root= to a larger disk."
        )
