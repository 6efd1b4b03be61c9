"""Silence, which only the samples show."""

from collections.abc import Iterable

import numpy as np

from asrflow.io.audio.file import TO_THE_END, AudioFile
from asrflow.io.audio.mono import Mono, one_channel

LISTENED_SECONDS = 0.5
"""Audio is read in blocks this short, since the first loud one settles the matter."""
_WINDOW_SECONDS = 0.05
_QUIET = 10 ** (-45 / 20)
_INAUDIBLE = 10 ** (-80 / 20)
_STEADY = 10 ** (8 / 20)


def is_silent(blocks: Iterable[Mono], rate: int) -> bool:
    """Quiet and steady. Speech, however quiet, has moments well above its pauses."""
    size = max(round(_WINDOW_SECONDS * rate), 1)
    levels: list[Mono] = []
    for block in blocks:
        if len(block) >= size or (len(block) and not levels):
            windows = block[: len(block) // size * size or None].reshape(-1, min(size, len(block)))
            centred = windows - windows.sum(axis=1, keepdims=True) / windows.shape[1]
            levels.append(np.einsum("ij,ij->i", centred, centred) / windows.shape[1])
            if not levels[-1].max() < _QUIET**2:
                return False
    powers = np.concatenate(levels or [np.zeros(1, np.float32)])
    return bool(powers.max() < max(_STEADY**2 * np.quantile(powers, 0.25), _INAUDIBLE**2))


def is_clip_silent(
    audio: AudioFile, start: int = 0, frames: int = TO_THE_END, channel: int | None = None
) -> bool:
    blocks = audio.blocks(start, frames, LISTENED_SECONDS)
    return is_silent((one_channel(block, channel) for block in blocks), audio.rate)
