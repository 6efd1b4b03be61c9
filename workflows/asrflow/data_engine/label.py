"""The worker of `label`, and which of its teacher's transcripts are kept."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

from msgspec.structs import replace

from asrflow.acoustic.decoding.batching import OnProgress
from asrflow.acoustic.decoding.recogniser import Recogniser, Transcript
from asrflow.acoustic.decoding.search import Search
from asrflow.acoustic.long_audio.clips import LongAudio, infer_by_clips
from asrflow.data_engine.records import InputAudio, Reason, Segment
from asrflow.text.normalise import Normaliser

_LEAST_SURE = 0.5
# In UTF-8, so that a Chinese character counts for as much as a syllable does in Latin letters.
_FEWEST_BYTES_A_SECOND = 2
_MOST_CHARACTERS_A_SECOND = 30


class Labeller:
    def __init__(
        self, load_search: Callable[[Recogniser], Search], max_duration: float, teacher: Recogniser
    ) -> None:
        self._transcribe = partial(teacher.transcribe, search=load_search(teacher))
        self._limits = max_duration, teacher.options.batch_seconds

    def __call__(self, inputs: Sequence[InputAudio], advance: OnProgress) -> list[list[Segment]]:
        recordings = [LongAudio(each.blocks) for each in inputs]
        found = infer_by_clips(self._transcribe, recordings, *self._limits, advance)
        return [[_segment(*clip) for clip in clips] for clips in found]


def _segment(start: float, end: float, found: Transcript) -> Segment:
    reason = Reason.NO_SPEECH if not found.is_speech else Reason.LOOP if found.loops else None
    return Segment(start, end, found.text, found.confidence, reason)


def choose_min_score(sure: float, on_dev: Sequence[float]) -> float:
    """A weak teacher is never as sure as a good one, so it may keep its better half."""
    return round(min(sure, max(_LEAST_SURE, median(on_dev or [sure]))), 3)


def judged(
    normalise: Normaliser, min_duration: float, min_score: float, segment: Segment
) -> Segment:
    """With its text normalised, and a reason unless it is kept."""
    raw_text, seconds = segment.text.strip(), segment.end - segment.start
    text = normalise(raw_text)
    objections = {
        Reason.NO_SPEECH: not text,
        Reason.TOO_SHORT: seconds < min_duration,
        Reason.PACE: len(text.encode()) < _FEWEST_BYTES_A_SECOND * seconds
        or len(text) > _MOST_CHARACTERS_A_SECOND * seconds,
        Reason.UNSURE: segment.score < min_score,
    }
    return replace(segment, text=text, raw_text=raw_text).unless(objections)
