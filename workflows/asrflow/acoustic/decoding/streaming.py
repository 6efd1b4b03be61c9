"""Log-probabilities as a streaming server gets them: a short chunk at a time.

A cache-aware model carries its caches from chunk to chunk. Any other gets a window around each.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import torch
from torch import Tensor

from asrflow.acoustic.decoding.batching import OnProgress
from asrflow.acoustic.decoding.caches import cached_rows, cached_stream
from asrflow.acoustic.long_audio.chunks import SegmentFrames
from asrflow.acoustic.long_audio.clips import LongAudio
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.acoustic.settings import Window
from asrflow.base.parallel import batched
from asrflow.io.rows import SAMPLE_RATE, Audio

if TYPE_CHECKING:
    from asrflow.acoustic.model.model import AcousticModel

_BATCH_SECONDS = 60.0
_PAUSE_SECONDS = 0.4


def streamed_segments(
    model: CtcModel, audio: LongAudio, window: Window, part_seconds: float, on_progress: OnProgress
) -> Iterator[SegmentFrames]:
    """One, in parts that end in pauses. A server, too, starts its search afresh after a pause."""

    def parts() -> Iterator[Tensor]:
        chunks = streamed(model, audio.reporting(on_progress), window, _BATCH_SECONDS)
        held = next(chunks)
        for chunk in chunks:
            held = torch.cat([held, chunk])
            if len(held) > round(part_seconds / model.frame_seconds):
                cut = likeliest_pause(model, held)
                yield held[:cut]
                held = held[cut:]
        yield held

    yield SegmentFrames(0.0, audio.seconds, parts())


def likeliest_pause(model: CtcModel, log_probs: Tensor) -> int:
    """A frame in the second half."""
    half, pause = len(log_probs) // 2, max(1, round(_PAUSE_SECONDS / model.frame_seconds))
    blank = log_probs[half:, model.blank].unfold(0, pause, 1).sum(1)
    return half + int(blank.argmax()) + pause // 2


def streamed_rows(
    model: CtcModel, clips: Sequence[Audio], window: Window, batch_seconds: float
) -> list[Tensor]:
    if _is_cache_aware(model):
        return cached_rows(model, clips)
    return [torch.cat(list(streamed(model, [clip], window, batch_seconds))) for clip in clips]


def streamed(
    model: CtcModel, blocks: Iterable[Audio], window: Window, batch_seconds: float
) -> Iterator[Tensor]:
    """In consecutive parts. Each window's features are normalised by that window alone."""
    if _is_cache_aware(model):
        yield from cached_stream(model, blocks)
        return
    frame = model.samples_per_frame
    chunk, padding = (
        math.ceil(ms * SAMPLE_RATE / 1000 / frame) * frame
        for ms in (window.chunk_ms, window.padding_ms)
    )
    size = max(1, int(batch_seconds * SAMPLE_RATE / (chunk + 2 * padding)))
    for batch in batched(_distinct(_windows(blocks, chunk, padding)), size):
        found = model.log_probs([audio for audio, _ in batch])
        for log_probs, (_, kept) in zip(found, batch, strict=True):
            yield log_probs[kept.start // frame : kept.stop and kept.stop // frame]


def _is_cache_aware(model: CtcModel) -> TypeGuard["AcousticModel"]:
    return model.lookahead is not None


def _windows(
    blocks: Iterable[Audio], chunk: int, padding: int
) -> Iterator[tuple[int, Audio, slice]]:
    """Each window's first sample, its audio, and its chunk within it. The last is open-ended."""
    source, held, first, has_ended = iter(blocks), np.zeros(0, np.float32), 0, False
    for start in count(0, chunk):
        held, first = held[max(0, start - padding) - first :], max(0, start - padding)
        end = start + chunk - first
        while not has_ended and len(held) <= end + padding:
            if (block := next(source, None)) is None:
                has_ended = True
            else:
                held = np.concatenate([held, block])
        is_last = len(held) <= end
        yield first, held[: end + padding], slice(start - first, None if is_last else end)
        if is_last:
            return


def _distinct(windows: Iterable[tuple[int, Audio, slice]]) -> Iterator[tuple[Audio, slice]]:
    """In a short clip, several chunks have the same window."""
    for _, same in groupby(windows, lambda window: (window[0], len(window[1]))):
        alike = list(same)
        yield alike[0][1], slice(alike[0][2].start, alike[-1][2].stop)
