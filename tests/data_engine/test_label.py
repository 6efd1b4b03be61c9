"""Cutting audio for a teacher, and which of its transcripts are kept."""

from itertools import pairwise

import numpy as np
import pytest

from asrflow.acoustic.decoding.batching import in_batches
from asrflow.acoustic.long_audio.clips import LongAudio, infer_by_clips
from asrflow.config.compose import shipped_values
from asrflow.data_engine.label import choose_min_score, judged
from asrflow.data_engine.records import Reason, Segment
from asrflow.text.normalise import Normaliser
from asrflow.text.settings import TextSettings


def sound(*parts):
    """From pairs of seconds and loudness."""
    draw = np.random.default_rng(0)
    return np.concatenate([draw.normal(0, loud, int(16_000 * s)) for s, loud in parts], dtype="f4")


def clips_of(blocks, longest_seconds):
    recordings = [LongAudio(lambda: blocks)]
    return list(next(infer_by_clips(list, recordings, longest_seconds, 60, lambda _: None)))


def test_clips_end_in_pauses_and_leave_the_long_ones_out():
    audio = sound((3, 0.1), (0.4, 1e-4), (3, 0.1), (3, 1e-4), (2, 0.1))
    clips = clips_of(np.array_split(audio, 7), 5)
    assert np.allclose(
        [each[:2] for each in clips], [(0, 3.24), (3.24, 6.7), (9.2, 11.4)], atol=0.02
    )
    for start, end, clip in clips:
        assert np.array_equal(clip, audio[round(start * 16_000) : round(end * 16_000)])


def test_sound_with_no_pause_is_cut_where_it_is_quietest():
    audio = sound((4, 0.1), (0.1, 0.05), (17, 0.1))
    times = [each[:2] for each in clips_of([audio], 5)]
    assert times[0] == (0, 4.05)
    assert all(before[1] == after[0] for before, after in pairwise([*times, (21.1, 0)]))
    assert all(1.5 < end - start <= 5 for start, end in times)


def test_batches_hold_clips_of_like_length_and_results_keep_their_order():
    clips, batches = [np.zeros(16_000 * n) for n in (1, 4, 1, 9, 4, 1)], []

    def infer(batch):
        batches.append([len(clip) // 16_000 for clip in batch])
        return batches[-1]

    assert list(in_batches(infer, clips, 8, lambda _: None)) == [1, 4, 1, 9, 4, 1]
    assert batches == [[9], [4, 4], [1, 1, 1]]


@pytest.mark.parametrize(
    ("segment", "reason"),
    [
        (Segment(0, 2, " Good morning, all.", 0.9), None),
        (Segment(0, 2, "早上好", 0.9), None),
        (Segment(0, 2, " Good morning, all.", 0.6), Reason.UNSURE),
        (Segment(0, 9, " [Music] ♪", 0.9), Reason.NO_SPEECH),
        (Segment(0, 9, " Thank you.", 0.9), Reason.PACE),
        (Segment(0, 1, " Thank you for watching, and please subscribe.", 0.9), Reason.PACE),
        (Segment(0, 0.5, " Yes.", 0.9), Reason.TOO_SHORT),
        (Segment(0, 3, " and so and so and so and so", 0.99, Reason.LOOP), Reason.LOOP),
    ],
)
def test_what_is_kept(segment, reason):
    normalise = Normaliser(TextSettings(**shipped_values()["text"]))
    result = judged(normalise, 1.0, 0.7, segment)
    assert (result.reason, result.raw_text) == (reason, segment.text.strip())
    assert result.text == normalise(segment.text)


@pytest.mark.parametrize(
    ("on_dev", "least"), [([], 0.85), ([0.9, 1.0], 0.85), ([0.5, 0.6, 0.9], 0.6), ([0.1], 0.5)]
)
def test_a_weak_teacher_keeps_its_better_half_unless_it_only_guesses(on_dev, least):
    assert choose_min_score(0.85, on_dev) == least
