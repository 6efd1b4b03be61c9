"""The records in users' manifests and tables, and the names that their fields go by."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError

# In order of preference.
AUDIO_NAMES = (
    *("audio_filepath", "audio_filename", "audio_file_path", "audio_path", "audio_file", "audio"),
    *("wav_filename", "wav_path", "wav_file", "wav", "path", "file_path", "filepath"),
    *("file_name", "filename", "file", "clip"),
)
TEXT_NAMES = (
    *("text", "sentence", "transcript", "transcription", "normalized_text", "raw_text"),
    *("wrd", "words", "txt"),
)
SPEAKER_NAMES = ("speaker", "speaker_id", "client_id", "spk_id", "spk", "speaker_name")
# What pandas, databases and spreadsheets write for no value. "null" and "none" are words.
_NO_VALUE = {
    *("nan", "NaN", "<NA>", "N/A", "n/a", "\\N"),
    *("#N/A", "#NAME?", "#REF!", "#VALUE!", "#ERROR!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"),
}


class Flaw(StrEnum):
    NOT_JSON = "not valid JSON"
    ENCODING = "text in an unknown encoding"
    MALFORMED = "malformed row"


@dataclass(frozen=True)
class BadRecord:
    """What stands where a record should. The reader goes on, and its caller decides."""

    flaw: Flaw
    detail: str

    def error(self, path: Path, line: int) -> UserError:
        remedy = "Save the file as UTF-8" if self.flaw is Flaw.ENCODING else "Mend or remove it"
        return UserError(f"{path}, line {line}: {self.flaw} ({self.detail}). {remedy}.")


Record = dict[str, Any] | BadRecord


def plain_name(key: str) -> str:
    """`audio_file` for `Audio File`, and `duration_s` for `Duration (s)`."""
    return re.sub(r"[\W_]+", "_", key.lower()).strip("_")


@lru_cache(maxsize=1024)
def keys_named(keys: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    """Those of `keys` that spell one of `names`, in the order of `names`."""
    by_name = {plain_name(key).replace("_", ""): key for key in reversed(keys)}
    bare_names = dict.fromkeys(name.replace("_", "") for name in names)
    return tuple(by_name[name] for name in bare_names if name in by_name)


def text_key(record: dict[str, Any], keys: Iterable[str]) -> str | None:
    """The first of `keys` whose field has a value; failing that, one with an empty string."""
    empty = None
    for key in keys:
        if record[key] == "":
            empty = empty or key
        elif record[key] is not None:
            return key
    return empty


def as_text(value: Any) -> str | None:
    """A field's value as a transcript, which may be empty. None if it is no transcript."""
    if type(value) is not str:
        if type(value) not in (int, float):
            return None
        value = str(value)
    return None if value in _NO_VALUE else value


def text_of(record: dict[str, Any], names: tuple[str, ...] = TEXT_NAMES) -> str | None:
    key = text_key(record, keys_named(tuple(record), names))
    return None if key is None else as_text(record[key])
