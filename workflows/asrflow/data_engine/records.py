"""What the three stages are given, and what they find in it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from msgspec import Struct

from asrflow.acoustic.decoding.batching import OnProgress
from asrflow.base.errors import UserError
from asrflow.corpus.audio.stream import Recording, UnreadableAudioError
from asrflow.corpus.records import Objection
from asrflow.io.rows import Audio


class Reason(StrEnum):
    """Why a segment is in `rejected.jsonl`. A file that cannot be read has merge's reasons."""

    NO_SPEECH = "no speech"
    TOO_SHORT = "too short"
    NOT_IN_TEXT = "speech that the text lacks"
    NOT_READ = "text that was not read"
    NO_PAUSE = "no pause between this and a mismatch"
    MISFIT = "the text does not fit the audio"
    UNSURE = "the teacher is not sure"
    LOOP = "the teacher repeats itself"
    PACE = "too little or too much text for the audio"
    TOO_LONG = "too long to audit; cut it with `asrflow align`"
    DROPPED = "dropped by a correction"


@dataclass(frozen=True, slots=True)
class InputAudio:
    """A recording, or a row of a manifest."""

    place: Recording
    """In the user's own file."""
    seconds: float = 0.0
    audio_id: str = ""
    text: str = ""
    extras: dict[str, Any] = field(default_factory=dict)
    """The fields that pass on to its rows, such as the speaker."""
    problem: Objection | None = None
    converted: Recording | None = None
    """A merge's copy, which is read in its place."""

    def blocks(self) -> Iterator[Audio]:
        recording = self.converted or self.place
        try:
            yield from recording.blocks()
        except UnreadableAudioError as error:
            raise UserError(
                f"{recording.path} could be read when it was checked, but not now ({error}). "
                "Put it back and run the command again; finished work is kept."
            ) from error


class Segment(Struct, omit_defaults=True):
    """A part of one input, in seconds from that input's start. With no `reason` it is a row."""

    start: float
    end: float
    text: str = ""
    score: float = 0.0
    reason: str | None = None
    raw_text: str | None = None
    """As it was written, before normalisation."""
    pred_text: str | None = None
    """What the model recognised."""


Worker = Callable[[Sequence[InputAudio], OnProgress], list[list[Segment]]]
"""Holds a model on one device, and finds the segments of each input."""
