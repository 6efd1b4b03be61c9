"""What the three stages are given, and what they find in it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from asrflow.acoustic.decoding.batching import OnProgress
from asrflow.base.errors import UserError
from asrflow.corpus.audio.check import check_file
from asrflow.corpus.audio.facts import stamp
from asrflow.corpus.audio.stream import Recording, UnreadableAudioError
from asrflow.corpus.readers.listing import ListedRecording
from asrflow.io.rows import Audio

REJECTED_FILE = "rejected.jsonl"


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
class InputAudio(ListedRecording):
    """Once it is checked. It lies in the user's own file, and its fields pass on to its rows."""

    seconds: float = 0.0
    audio_id: str = ""
    text: str = ""
    stamp: int = 0
    digest: str = ""
    """Those of the whole file that is read, when it was checked."""
    converted: Recording | None = None
    """A merge's copy, which is read in its place."""
    original_digest: str = ""
    """Of the user's file, where a copy is read."""

    def blocks(self) -> Iterator[Audio]:
        """Only ever of the audio that `audio_id` stands for, under which results are kept."""
        recording = self.converted or self.recording
        try:
            seen = self._confirm(recording.path, self.stamp)
            for block in recording.blocks():
                seen = self._confirm(recording.path, seen)
                yield block
            self._confirm(recording.path, seen)
        except UnreadableAudioError as error:
            raise UserError(
                f"{recording.path} could be read when it was checked, but not now ({error}). "
                "Put it back and run the command again; finished work is kept."
            ) from error

    def _confirm(self, path: str, seen: int) -> int:
        """The file's stamp. Under another than `seen` it must still hold the same audio."""
        if (now := stamp(path)) != seen and check_file(path, True).digest.hex() != self.digest:
            raise UserError(
                f"{path} was changed or removed while the command ran. Run it again once the "
                "file is as it should be; finished work is kept."
            )
        return now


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

    def unless(self, objections: Mapping[Reason, bool]) -> "Segment":
        """Rejected for the first of these that holds, if it has no reason yet."""
        return replace(self, reason=self.reason or next(filter(objections.get, objections), None))


Worker = Callable[[Sequence[InputAudio], OnProgress], list[list[Segment]]]
"""Holds a model on one device, and finds the segments of each input."""
