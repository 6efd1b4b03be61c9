"""The records that pass from readers to the merged manifests."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from asrflow.io.records import Flaw

# By how much a clip that is already cut may differ in length from its stated times.
_PADDING_SECONDS = 1.0


class Broken(StrEnum):
    """Why a row cannot be used in any split. These count towards `corpus.max_bad_fraction`."""

    NOT_JSON = Flaw.NOT_JSON
    ENCODING = Flaw.ENCODING
    MALFORMED = Flaw.MALFORMED
    NO_TEXT = "no transcript"
    NO_AUDIO = "no audio path"
    BAD_TIME = "offset or duration is not valid"
    COMMAND = "audio comes from a command"
    COMMAND_FAILED = "audio command failed"
    UNSUPPORTED = "unsupported kind of cut"
    MISSING = "audio file not found"
    UNREADABLE = "audio file cannot be read"
    EMPTY = "audio file is empty"
    NOT_AUDIO = "not an audio file"
    CUT_SHORT = "audio file is cut short"
    NOT_FINITE = "audio has NaN or infinite samples"
    STALE_HEADER = "audio goes on past the length in its header"
    SILENT = "silence under a transcript"
    SHORTER = "audio shorter than stated"
    PAST_END = "segment past the end of the audio"


class Filtered(StrEnum):
    """Why a row that is not broken is left out."""

    TOO_SHORT = "shorter than corpus.min_duration"
    TOO_LONG = "longer than corpus.max_duration"
    TOO_FAST = "too many characters a second"
    TOO_SLOW = "too few characters a second"
    NO_WORDS = "no text left after normalisation"
    ALPHABET = "characters outside text.alphabet"
    DUPLICATE = "duplicate of an earlier row"
    HELD_OUT = "audio is also in dev or test"
    OTHER_SPLIT = "belongs to another split"
    SKIPME = "marked with _skipme"
    COMMENT = "commented out"
    NO_SPEECH = "a cue with no spoken words"
    TALKED_OVER = "another cue is spoken at the same time"
    NOT_SCORED = "marked as not to be scored"
    OTHER_TIER = "not in the source's tiers of transcripts"
    UNUSED = "a file that no row uses"


ALIGN_ADVICE = "`asrflow align` cuts long recordings into rows that can be trained on."

Objection = tuple[str, str]
"""Why a row is left out, as a `Broken` or `Filtered` reason, and a detail."""


class RawRow(Struct, array_like=True, gc=False):
    """A row as its source states it. `offset` is None unless it is a segment."""

    file: str
    line: int
    audio: str = ""
    text: str = ""
    duration: float | None = None
    offset: float | None = None
    speaker: str | int | None = None
    extras: dict[str, Any] | None = None
    channel: int | None = None
    problem: Objection | None = None
    channel_is_label: bool = False
    """The channel may only tell which side of a call a mono clip was cut from."""
    unsure_time: str | None = None
    """A field that may place the row in its file, or in a recording that the file was cut from."""

    def settle(self, file_seconds: float, file_channels: int) -> None:
        """Decide by the audio file what the row's fields leave open."""
        if self.channel_is_label and file_channels == 1:
            self.channel = None
        if self.unsure_time is None or self.duration is None:
            return
        longer_by = file_seconds - self.duration
        if self.offset is None:
            if longer_by > _PADDING_SECONDS / 2:
                detail = f"{self.unsure_time}; the file has {file_seconds:.2f} s"
                self.problem = Broken.BAD_TIME, detail
        elif abs(longer_by) <= (_PADDING_SECONDS if self.offset > longer_by else 0.1):
            self.offset = self.duration = None


class Clip(Struct, array_like=True, gc=False):
    """A segment of an audio file, in that file's own frames."""

    path: str
    rate: int
    start: int
    frames: int
    channel: int | None


class Utterance(Struct, array_like=True, gc=False):
    """A row that passed the checks of its own, with its finished line of the manifest."""

    file: str
    line: int
    record: bytes
    text: str
    speaker: str | None
    seconds: float
    audio_id: str
    recording: str
    """The digest of the whole file and channel, which segments of one recording share."""
    clip: Clip
    converted: bool
    can_seek: bool
    """False where its file has to be decoded from the start to reach it."""
    teacher: str | None
    """The model that wrote its text, if one did."""


class Rejection(Struct, gc=False):
    """One line of `rejected.jsonl`."""

    file: str
    line: int
    reason: str
    detail: str
    audio_filepath: str
    text: str

    @classmethod
    def of(cls, row: RawRow | Utterance, reason: str, detail: str = "") -> "Rejection":
        audio = row.audio if isinstance(row, RawRow) else row.clip.path
        return cls(row.file, row.line, str(reason), detail, audio, row.text)
