"""From a record's fields to a transcript, and the forms of id by which it may be known."""

import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from asrflow.base.errors import UserError
from asrflow.base.records import AUDIO_NAMES, TEXT_NAMES, keys_named, text_of

# In order of preference.
_ID_NAMES = ("id", "utt_id", "utterance_id", "utt", "uid", "key", "segment_id", "audio_id")
_REFERENCE_NAMES = ("reference", "ref", "ref_text", "reference_text", "ground_truth", "target")
_HYPOTHESIS_NAMES = (
    *("pred_text", "prediction", "pred", "predicted", "predicted_text"),
    *("hypothesis", "hyp", "hyp_text", "hypothesis_text"),
)
_PLAIN_ID = re.compile(
    r"""(?=[\w.:/\\@#+=-]+$) .*? (?:
        [^\W_]_+[^\W_]            # spk_a
        | [A-Za-z][-.]?\d         # u1, utt-01
        | \d-\d+-\d | \d{3}-\d    # 19-198-0001
        | ^0\d+$ | \d{6}          # 007, 1034281
        | \.(?i:wav|flac|mp3|ogg|opus|m4a|sph)\b
    )""",
    re.VERBOSE,
)
_LONGEST_ID = 255


@dataclass(frozen=True, slots=True)
class Transcript:
    line: int
    ids: tuple[str, ...]
    """The first is as written. Each later place holds one other way to write it."""
    channel: str
    """Such as `#1`, to go after an id; empty where the row names none."""
    text: str
    source: str | None
    speaker: str | None
    duration: float | None
    id_is_in_doubt: bool = False
    """Whether it is the first word of a line, and could be a word of the text."""


def is_plainly_an_id(word: str) -> bool:
    """Whether it is unlike any word with which a sentence begins."""
    is_sentence = not word.isascii() and not re.search(r"[_.-]", word)
    return not is_sentence and len(word) <= _LONGEST_ID and _PLAIN_ID.match(word) is not None


def names_ids(columns: tuple[str, ...]) -> bool:
    return bool(keys_named(columns, AUDIO_NAMES + _ID_NAMES))


def names_text(columns: tuple[str, ...]) -> bool:
    return bool(keys_named(columns, TEXT_NAMES + _REFERENCE_NAMES + _HYPOTHESIS_NAMES))


def transcript_of(
    record: dict[str, Any], path: Path, line: int, is_hypothesis: bool, is_manifest: bool
) -> Transcript:
    audio, own_id = _field(record, AUDIO_NAMES), _field(record, _ID_NAMES)
    # Rows whose audio was converted are known by the file that it came from.
    name = _field(record, ("original_filepath",)) or audio or own_id
    text = _text(record, is_hypothesis, is_manifest)
    if name is None or text is None:
        present = ", ".join(key for key, value in record.items() if value not in (None, ""))
        wanted = "pred_text" if is_hypothesis else "text"
        raise UserError(
            f"{path}, line {line}: a row needs audio_filepath or id, and a string under "
            f"{wanted}. This one has: {present[:120] or 'neither'}."
        )
    start = _number(_field(record, ("offset",) if is_manifest else ("offset", "start")))
    original_start = _number(record.get("original_offset", start))
    written, absolute, bare = _spellings(name, path.parent, original_start)
    converted = _spellings(audio or name, path.parent, start)[1]
    channel = _field(record, ("original_channel", "channel_selector", "channel"))
    return Transcript(
        line,
        (
            written,
            absolute,
            own_id or written,
            bare,
            converted,
            own_id if audio and own_id else bare,
        ),
        "" if channel is None else f"#{channel.strip('[]')}",
        unicodedata.normalize("NFC", text),
        _field(record, ("source",)),
        _field(record, ("speaker",)),
        _number(_field(record, ("duration",))),
    )


def _text(record: dict[str, Any], is_hypothesis: bool, is_manifest: bool) -> str | None:
    own_names = _HYPOTHESIS_NAMES if is_hypothesis else _REFERENCE_NAMES
    choices: list[tuple[str, ...]]
    if is_manifest:
        # A manifest's `text` is what was said. Taken for a hypothesis, it would score 0 %.
        choices = [own_names] if is_hypothesis else [TEXT_NAMES, own_names]
    else:
        choices = [own_names, TEXT_NAMES, _REFERENCE_NAMES + _HYPOTHESIS_NAMES]
    keys = tuple(record)
    return next((text_of(record, names) for names in choices if keys_named(keys, names)), None)


def _field(record: dict[str, Any], names: tuple[str, ...]) -> str | None:
    for key in keys_named(tuple(record), names):
        # Hugging Face datasets write the audio as a mapping.
        value = record[key].get("path") if isinstance(record[key], dict) else record[key]
        if value is not None and (text := str(value).strip()):
            return unicodedata.normalize("NFC", text)
    return None


def _spellings(name: str, folder: Path, start: float | None) -> tuple[str, str, str]:
    """As written, as an absolute path, and as a bare name."""
    segment = f"@{start:.3f}" if start else ""
    file = PurePosixPath(name.replace("\\", "/"))
    # In an id such as `talk.0012` the ending is no file type.
    bare = file.stem if file.suffix[1:2].isalpha() else file.name
    return name + segment, os.path.abspath(folder / file) + segment, bare + segment


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
