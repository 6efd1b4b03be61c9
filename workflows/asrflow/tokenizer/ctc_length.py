"""Whether CTC can align a transcript: it needs an encoder frame for every token, and then some."""

import math
from collections.abc import Sequence
from operator import eq

SAMPLES_PER_FEATURE_FRAME = 160


def encoder_frames(samples: int, subsampling_factor: float) -> int:
    """The frames that NeMo's encoder gives for 16 kHz audio; each halving rounds up."""
    return math.ceil(samples // SAMPLES_PER_FEATURE_FRAME / subsampling_factor)


def frames_needed(ids: Sequence[int]) -> int:
    """One frame a token, and one for the blank that must part two equal tokens."""
    return len(ids) + sum(map(eq, ids, ids[1:]))
