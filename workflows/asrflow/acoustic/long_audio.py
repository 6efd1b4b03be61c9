"""Hearing a recording of any length in overlapping chunks."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from asrflow.acoustic.inference import Audio, Recogniser
from asrflow.base.manifest import SAMPLE_RATE

_PAUSE_FRAMES = 5


def stitched_log_probs(
    recogniser: Recogniser, blocks: Iterable[Audio], chunk_seconds: float, overlap_seconds: float
) -> Iterator[torch.Tensor]:
    """The recording's log-probabilities, in consecutive parts that are joined in pauses."""
    frame = recogniser.samples_per_frame
    size = round(chunk_seconds * SAMPLE_RATE / frame)
    hop = size - round(overlap_seconds * SAMPLE_RATE / frame)
    chunks = _chunks(blocks, size * frame, hop * frame)
    earlier, given = recogniser.log_probs([next(chunks)])[0], 0
    for chunk in chunks:
        later = recogniser.log_probs([chunk])[0]
        joint = _best_joint(earlier[hop:size], later[: size - hop])
        yield earlier[given : hop + joint]
        earlier, given = later, joint
    yield earlier[given:]


def _chunks(blocks: Iterable[Audio], size: int, hop: int) -> Iterator[Audio]:
    held = np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > size:
            yield held[:size]
            held = held[hop:]
    yield held


def _best_joint(earlier: torch.Tensor, later: torch.Tensor) -> int:
    """The frame of the overlap where both chunks are surest of a pause, away from their edges."""
    frames = min(len(earlier), len(later))
    margin = frames // 4
    if frames - 2 * margin < _PAUSE_FRAMES:
        return frames // 2
    blank = (earlier[:frames, -1] + later[:frames, -1])[margin : frames - margin]
    return margin + int(blank.unfold(0, _PAUSE_FRAMES, 1).sum(1).argmax()) + _PAUSE_FRAMES // 2
