"""Checking one audio file, by its header or by decoding all of it."""

import hashlib
import os
import re
import stat

import numpy as np
import soundfile
from xxhash import xxh3_128, xxh3_128_digest

from asrflow.base.rows import SAMPLE_RATE
from asrflow.corpus.audio.containers import ContainerError, container_format, decode_container
from asrflow.corpus.audio.facts import Facts, State
from asrflow.corpus.audio.headers import Header, is_unknown_size, parse_header

_BLOCK_BYTES = 4096
_DECODED_AT_ONCE = 1 << 18
_MP3_PADDING_SECONDS = 0.1
# libsndfile opens a truncated file without an error, and only notes it in its log.
_SIZE_MISMATCH = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.M)
_UNFINISHED_OGG = re.compile(r"lacks an end-of-stream bit|without an End-Of-Stream flag", re.I)


def check_file(path: str, decode: bool) -> Facts:
    try:
        # Without blocking, so that a named pipe cannot hang the run.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return _check(path, descriptor, decode)
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        return Facts(State.MISSING)
    except OSError:
        return Facts(State.UNREADABLE)


def _check(path: str, descriptor: int, decode: bool) -> Facts:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return Facts(State.NOT_AUDIO)
    if not (size := status.st_size):
        return Facts(State.EMPTY)
    if not decode and hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)  # No reading ahead.
    head = os.pread(descriptor, _BLOCK_BYTES, 0)
    header = parse_header(head, size)
    if header and header.cut_short:
        return Facts(State.CUT_SHORT)
    if header and not decode:
        return _sampled(path, descriptor, head, size, header)
    if container := container_format(head):
        return _decode_container(path, container)
    try:
        sound = soundfile.SoundFile(path)
    except (soundfile.LibsndfileError, TypeError):  # A `.raw` file has no header to go by.
        return Facts(State.CUT_SHORT if header else State.NOT_AUDIO)
    with sound:
        if _log_shows_truncation(sound.extra_info):
            return Facts(State.CUT_SHORT)
        if not decode:
            header = Header(sound.frames, sound.samplerate, sound.channels, _pcm(sound), False)
            return _sampled(path, descriptor, head, size, header)
        return _decode(path, sound, head)


def _decode(path: str, sound: soundfile.SoundFile, head: bytes) -> Facts:
    # 16-bit audio is known by its samples, so a WAV and a FLAC of one recording are the same.
    # The rest is known by its bytes, since lossy decoders differ from one machine to the next.
    is_exact = sound.subtype == "PCM_16"
    digest, frames = xxh3_128(b"%d %d " % (sound.samplerate, sound.channels)), 0
    try:
        while len(block := sound.read(_DECODED_AT_ONCE, "int16" if is_exact else "float32")):
            frames += len(block)
            if is_exact:
                digest.update(block)
            elif not np.isfinite(block).all():
                return Facts(State.NOT_FINITE)
    except soundfile.LibsndfileError:
        return Facts(State.CUT_SHORT)
    lacking = sound.frames - frames
    if sound.format == "MP3":  # Only a Xing or Info frame makes its length more than a guess.
        is_stated = b"Xing" in head or b"Info" in head
        lacking = is_stated and lacking > _MP3_PADDING_SECONDS * sound.samplerate
    if lacking:
        return Facts(State.CUT_SHORT)
    content = digest.digest() if is_exact else _digest_bytes(path)
    return _facts(path, frames, sound.samplerate, sound.channels, _pcm(sound), content)


def _decode_container(path: str, format: str) -> Facts:
    """At either level, since these headers do not give the exact length."""
    frames = rate = channels = 0
    try:
        for rate, block in decode_container(path, format):  # noqa: B007
            frames, channels = frames + len(block), block.shape[1]
    except ContainerError:
        return Facts(State.CUT_SHORT if frames else State.NOT_AUDIO)
    return _facts(path, frames, rate, channels, False, _digest_bytes(path))


def _digest_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:16]


def _sampled(path: str, descriptor: int, head: bytes, size: int, header: Header) -> Facts:
    """Known by its size and two blocks, unless those could be another file's too."""
    frames, rate, channels, is_pcm, _ = header
    inner = os.pread(descriptor, _BLOCK_BYTES, (size // _BLOCK_BYTES // 3 or 1) * _BLOCK_BYTES)
    facts = _facts(path, frames, rate, channels, is_pcm, xxh3_128_digest(head + inner, size))
    is_silent = head[256:-1] == head[257:] and inner[:-1] == inner[1:]
    # A file that needs conversion is read whole anyway, and its digest names the result.
    if is_silent or facts.state == State.NEEDS_CONVERSION:
        return facts._replace(digest=_digest_bytes(path))
    return facts


def _log_shows_truncation(log: str) -> bool:
    if sizes := _SIZE_MISMATCH.search(log):
        return int(sizes[1]) > int(sizes[2]) and not is_unknown_size(int(sizes[1]))
    return bool(_UNFINISHED_OGG.search(log))


def _pcm(sound: soundfile.SoundFile) -> bool:
    return sound.format in ("WAV", "WAVEX", "FLAC") and sound.subtype.startswith("PCM")


def _facts(path: str, frames: int, rate: int, channels: int, is_pcm: bool, digest: bytes) -> Facts:
    if frames <= 0:
        return Facts(State.EMPTY)
    # NeMo picks its decoder by the file's name.
    is_named = path.lower().endswith((".wav", ".flac"))
    is_ready = is_pcm and is_named and rate == SAMPLE_RATE and channels == 1
    return Facts(
        State.READY if is_ready else State.NEEDS_CONVERSION, frames, rate, channels, digest
    )
