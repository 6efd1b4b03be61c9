"""The records that pass from readers to the merged manifests."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from asrflow.base.records import Flaw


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
    SHORTER = "audio shorter than stated"
    PAST_END = "segment past the end of the audio"


class Filtered(StrEnum):
    """Why a sound row is left out of training."""

    TOO_SHORT = "shorter than corpus.min_duration"
    TOO_LONG = "longer than corpus.max_duration"
    TOO_FAST = "too many characters a second"
    TOO_SLOW = "too few characters a second"
    NO_WORDS = "no text left after normalisation"
    ALPHABET = "characters outside text.alphabet"
    DUPLICATE = "duplicate of an earlier row"
    HELD_OUT = "audio is also in dev or test"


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
    problem: tuple[Broken, str] | None = None


class Clip(Struct, array_like=True, gc=False):
    """A stretch of an audio file, in that file's own frames."""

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
