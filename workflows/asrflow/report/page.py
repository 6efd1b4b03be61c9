"""Filling a template. Pictures and audio go into the page as data URLs, so it needs no files."""

import base64
import io
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import jinja2
import soundfile

from asrflow.base.errors import UserError
from asrflow.io.records.channels import SELECTOR
from asrflow.io.rows import SAMPLE_RATE, Row
from asrflow.scoring.errors import GAP, align

LONGEST_AUDIO_SECONDS = 30


@dataclass(frozen=True)
class Mistake:
    split: str
    row: Row
    hypothesis: str
    errors: int
    length: int
    """Of the reference, in the unit that `errors` counts."""


@dataclass(frozen=True)
class AuditedRow:
    record: dict[str, Any]
    """As in `manifest.json` or `rejected.jsonl`."""
    hypothesis: str
    audio: Row

    @property
    def place(self) -> dict[str, Any]:
        """The fields by which a correction names it."""
        names = ("audio_filepath", "offset", "duration", SELECTOR)
        return {name: self.record[name] for name in names if name in self.record}


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asrflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_url": _data_url, "audio_url": _audio_url, "aligned": _aligned}
    return environment.get_template(template).render(longest_audio=LONGEST_AUDIO_SECONDS, **values)


def _aligned(mistake: Mistake, by_character: bool) -> list[tuple[str, str, str]]:
    """The kind of each edit, with what was said and what was recognised."""
    pairs = align(mistake.row.text, mistake.hypothesis, by_character)
    if not by_character:
        return [(_kind(pair), *pair) for pair in pairs]
    runs = ((kind, list(zip(*run, strict=True))) for kind, run in groupby(pairs, _kind))
    return [(kind, "".join(said), "".join(heard)) for kind, (said, heard) in runs]


def _kind(pair: tuple[str, str]) -> str:
    said, heard = pair
    if said == heard:
        return "correct"
    return "inserted" if said == GAP else "deleted" if heard == GAP else "substituted"


def _audio_url(row: Row) -> str | None:
    """Lossless, so that one hears what the model heard. None where the file has gone."""
    try:
        audio = replace(row, duration=min(row.duration, LONGEST_AUDIO_SECONDS)).load_audio()
    except UserError:
        return None
    soundfile.write(buffer := io.BytesIO(), audio.clip(-1, 1), SAMPLE_RATE, format="FLAC")
    return _data_url(buffer.getvalue(), "audio/flac")


def _data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
