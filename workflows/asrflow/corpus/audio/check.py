"""Checking one audio file, by its header or by decoding all of it."""

import hashlib
import os
from collections.abc import Iterator

import numpy as np
from xxhash import xxh3_128, xxh3_128_digest

from asrflow.corpus.audio.facts import MIX, Facts, State
from asrflow.corpus.audio.levels import LISTENED_SECONDS, is_clip_silent, is_silent
from asrflow.io.audio.extent import Extent
from asrflow.io.audio.file import AudioError, AudioFile
from asrflow.io.audio.formats import (
    SAMPLE_RATE,
    TRAILING_BYTES,
    AudioHeader,
    archive_entry,
    is_ready,
    parse_header,
)
from asrflow.io.audio.mono import MixMeter, Mono, finite
from asrflow.io.audio.opening import open_audio

_BLOCK_BYTES = 4096
_BYTES_AT_ONCE = 1 << 20
_CAN_ADVISE = hasattr(os, "posix_fadvise")


def check_file(path: str, decode: bool) -> Facts:
    """Without `decode`, a file that can be used in place is judged by two of its blocks."""
    try:
        try:
            # Without blocking, so that a named pipe cannot hang the run.
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            if not archive_entry(path):
                raise
            with open_audio(path) as audio:
                return _decoded(path, audio, decode)
        try:
            return _check(path, descriptor, decode)
        finally:
            os.close(descriptor)
    except AudioError as error:
        return Facts(State[error.fault.name])
    except FileNotFoundError:
        return Facts(State.MISSING)
    except OSError:
        is_no_file = os.path.exists(path) and not os.path.isfile(path)
        return Facts(State.NOT_AUDIO if is_no_file else State.UNREADABLE)


def _check(path: str, descriptor: int, decode: bool) -> Facts:
    size = os.lseek(descriptor, 0, os.SEEK_END)
    if not decode and _CAN_ADVISE:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)  # No reading ahead.
    head = os.pread(descriptor, _BLOCK_BYTES, 0)
    header = parse_header(head, size)
    # Most corpora are such files, which need no decoder.
    is_plain = header and header.frames and 0 <= size - header.end <= TRAILING_BYTES
    if header and is_plain and is_ready(path, header.rate, header.channels):
        if not decode:
            return _sampled(path, descriptor, head, size, header.frames)
        if header.bits == 16 and head.startswith(b"RIFF"):
            return _read_wav(descriptor, header)
    with open_audio(path) as audio:
        if not decode and not audio.fault and _state(path, audio) == State.READY:
            return _sampled(path, descriptor, head, size, audio.stated_frames)
        return _decoded(path, audio, decode)


def _decoded(path: str, audio: AudioFile, by_samples: bool) -> Facts:
    # 16-bit audio is known by its samples, so a WAV and a FLAC of one recording are the same.
    # The rest is known by its bytes, since lossy decoders differ from one machine to the next.
    by_samples &= audio.is_pcm_16
    samples, mix, frames = _samples_digest(audio.rate, audio.channels), MixMeter(audio.channels), 0
    for block in finite(audio.blocks()):
        frames += len(block)
        mix.add(block)
        if by_samples:
            samples.update((block * 32768).astype(np.int16).data)
    if audio.fault:
        raise AudioError(audio.fault)
    if not frames:
        return Facts(State.EMPTY)
    digest = samples.digest() if by_samples else _bytes_digest(path)
    if audio.misleads_libsndfile and not by_samples:
        # The bare digest names what libsndfile makes of these bytes, which a workspace may hold.
        digest = xxh3_128_digest(digest, frames)
    if audio.edited_track is not None:
        # The bare digest names the first track's samples, end to end.
        digest = xxh3_128_digest(b"%b track %d" % (digest, audio.edited_track), frames)
    lone = mix.lone_channel()
    return Facts(
        _state(path, audio),
        frames,
        audio.rate,
        audio.channels,
        digest,
        is_clip_silent(audio, channel=lone),
        MIX if lone is None else lone,
        audio.can_seek,
    )


def _read_wav(descriptor: int, header: AudioHeader) -> Facts:
    """What `_decoded` finds, for 16-bit mono, whose bytes are its samples."""

    def read(size: int) -> Iterator[bytes]:
        end = header.start + 2 * header.frames
        for start in range(header.start, end, size):
            yield os.pread(descriptor, min(size, end - start), start)

    def as_floats(data: bytes) -> Mono:
        return np.frombuffer(data, "<i2", len(data) // 2) * np.float32(1 / 32768)

    digest = _samples_digest(SAMPLE_RATE, 1)
    for data in read(_BYTES_AT_ONCE):
        digest.update(data)
    blocks = map(as_floats, read(2 * round(LISTENED_SECONDS * SAMPLE_RATE)))
    silent = is_silent(blocks, SAMPLE_RATE)
    return Facts(State.READY, header.frames, SAMPLE_RATE, 1, digest.digest(), silent)


def _sampled(path: str, descriptor: int, head: bytes, size: int, frames: int) -> Facts:
    """Known by its size and two blocks, unless those could be another file's too."""
    inner = os.pread(descriptor, _BLOCK_BYTES, (size // _BLOCK_BYTES // 3 or 1) * _BLOCK_BYTES)
    is_blank = head[256:-1] == head[257:] and inner[:-1] == inner[1:]
    digest = _bytes_digest(path) if is_blank else xxh3_128_digest(head + inner, size)
    silent = False
    # FLAC packs digital silence into next to nothing.
    if is_blank or (size < frames // 8 + 3 * _BLOCK_BYTES and head.startswith(b"fLaC")):
        with open_audio(path) as audio:
            silent = is_clip_silent(audio)
    return Facts(State.READY, frames, SAMPLE_RATE, 1, digest, silent)


def _state(path: str, audio: AudioFile) -> State:
    is_usable = audio.is_plain and is_ready(path, audio.rate, audio.channels)
    return State.READY if is_usable else State.NEEDS_CONVERSION


def _samples_digest(rate: int, channels: int) -> xxh3_128:
    return xxh3_128(b"%d %d " % (rate, channels))


def _bytes_digest(path: str) -> bytes:
    with Extent.of(path).open() as file:
        return hashlib.file_digest(file, "sha256").digest()[:16]
