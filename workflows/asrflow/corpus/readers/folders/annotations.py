"""Praat's TextGrid and ELAN's files. An annotation's number in its file stands for its line."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from itertools import count
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from asrflow.corpus.readers.fields import broken, whole_text
from asrflow.corpus.readers.folders.tiers import Tier, spoken_tiers
from asrflow.corpus.readers.folders.transcripts import FindRecording, timed_row
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, Filtered, RawRow

if TYPE_CHECKING:
    from pympi.Elan import Eaf

_LARGEST_FILE_MB = 100
# To Praat, all but strings and free-standing numbers is comment, so this reads both of its forms.
# The libraries that fit this project's licence go by lines, and misread times and labels.
_PRAAT_VALUE = re.compile(r'"((?:[^"]|"")*+)"|![^\n]*|(?<![^\s=])([-+]?\.?\d\S*)')
_PAUSES = ("", "sil", "<p:>")


def read_textgrid(reading: Reading, path: Path, find: FindRecording) -> Iterator[RawRow]:
    text, problem = whole_text(reading, path, _LARGEST_FILE_MB)
    if problem:
        return iter([RawRow(str(path), 1, problem=problem)])
    values = (value[value.lastindex] for value in _PRAAT_VALUE.finditer(text) if value.lastindex)
    try:
        _, kind = next(values), next(values)
        start, end, size = float(next(values)), float(next(values)), int(next(values, 0))
        origin = _origin(reading, find(""), start, end)
        tiers = [_praat_tier(values.__next__, origin) for _ in range(size)]
        if kind != "TextGrid" or next(values, None) is not None:
            raise ValueError
    except (StopIteration, ValueError):
        return _unreadable(path, "not a whole TextGrid text file as Praat saves it")
    return _rows(reading, path, tiers, "")


def _origin(reading: Reading, recording: str | None, start: float, end: float) -> float:
    """A part that Praat extracts may keep its times, though its saved sound starts at 0."""
    seconds = reading.header_of(recording)[0] if start and recording else 0
    return start if abs(end - start - seconds) < min(0.05, abs(end - seconds)) else 0


def _praat_tier(value: Callable[[], str], origin: float) -> Tier:
    kind, name, _, _ = value(), _praat_text(value()), value(), value()
    # Praat's own search for silences writes these two labels.
    pauses = ("", "silent", "sounding") if name == "silences" else _PAUSES
    tier = Tier(name, [])
    for _ in range(int(value())):
        start = float(value()) - origin
        if kind == "TextTier":  # A point and its mark.
            value()
            continue
        end, text = float(value()) - origin, _praat_text(value())
        if text not in pauses:
            # One that begins a little before its sound is cut there.
            tier.annotations.append((0 if 0 < -start < end / 3 else start, end, text))
    return tier


def _praat_text(quoted: str) -> str:
    def character(found: re.Match[str]) -> str:
        return found[1][0] if found[1][1] == " " else _trigraphs().get(found[1], found[0])

    return re.sub(r"\\([!-~][ -~])", character, quoted.replace('""', '"')).strip()


@cache
def _trigraphs() -> dict[str, str]:
    """Each entry has the two characters that follow a backslash, then what Praat shows for them."""
    entries = Path(__file__).with_name("trigraphs.txt").read_text("utf-8").split()
    return {entry[:2]: entry[2:] for entry in entries}


def read_elan(reading: Reading, path: Path, find: FindRecording) -> Iterator[RawRow]:
    from pympi.Elan import Eaf

    reading.watch(path)
    try:
        if path.stat().st_size > _LARGEST_FILE_MB * 1_000_000:
            return _unreadable(path, f"{path} is longer than {_LARGEST_FILE_MB} MB")
        eaf = Eaf(str(path), suppress_version_warning=True)
        name, origins = _linked_media(eaf, find)
        tiers = [_elan_tier(eaf, tier, min(origins, default=0)) for tier in eaf.tiers]
    except Exception as error:  # pympi raises the base class.
        return _unreadable(path, f"not as ELAN saves it: {error!r:.80}")
    if len(origins) > 1:
        detail = f"{name} is not here, and the linked files start at different times"
        return iter([broken(str(path), 1, Broken.MISSING, detail)])
    return _rows(reading, path, tiers, name)


def _linked_media(eaf: "Eaf", find: FindRecording) -> tuple[str, set[int]]:
    """The name of the linked file to use, and the time origins that may be its recording's."""
    origins: dict[str, int] = {}
    for media in sorted(eaf.media_descriptors, key=lambda m: "audio" not in m.get("MIME_TYPE", "")):
        url = media.get("MEDIA_URL") or media.get("RELATIVE_MEDIA_URL", "")
        origins.setdefault(PureWindowsPath(unquote(url)).name, int(media.get("TIME_ORIGIN", 0)))
    name = next(filter(find, origins), next(iter(origins), ""))
    found = Path(find(name) or find("") or "")
    same = [n for n in origins if n == found.name] or [
        n for n in origins if os.path.splitext(n)[0] == found.stem
    ]
    return name, {origins[each] for each in same or origins}


def _elan_tier(eaf: "Eaf", name: str, origin: int) -> Tier:
    aligned, referring, about, _ = eaf.tiers[name]

    def times(annotation: str) -> tuple[float | None, float | None]:
        timed, referring = eaf.tiers[eaf.annotations[annotation]][:2]
        if annotation in referring:
            return times(referring[annotation][0])
        slots = (eaf.timeslots[slot] for slot in timed[annotation][:2])
        start, end = (None if ms is None else (ms + origin) / 1000 for ms in slots)
        return start, end

    # Annotations that divide one parent among them have no times of their own.
    texts = {annotation: [said] for annotation, (_, _, said, _) in aligned.items()}
    for parent, said, _, _ in referring.values():
        texts.setdefault(parent, []).append(said)
    kind = about.get("LINGUISTIC_TYPE_REF", "")
    return Tier(
        name,
        [(*times(annotation), " ".join(parts)) for annotation, parts in texts.items()],
        about.get("PARTICIPANT"),
        about.get("PARENT_REF"),
        kind,
        "CONTROLLED_VOCABULARY_REF" in eaf.linguistic_types.get(kind, {}),
    )


def _unreadable(path: Path, detail: str) -> Iterator[RawRow]:
    yield broken(str(path), 1, Broken.MALFORMED, detail)


def _rows(reading: Reading, path: Path, tiers: list[Tier], recording: str) -> Iterator[RawRow]:
    if wanted := reading.source.tiers:
        spoken = [t for t in tiers if any(t.name == w or fnmatchcase(t.name, w) for w in wanted)]
    else:
        spoken = spoken_tiers(path, tiers)
    numbers = count(1)
    for tier in tiers:
        speaker, is_spoken = tier.speaker, tier in spoken
        for start, end, text in tier.annotations:
            row = timed_row(path, next(numbers), start, end, text, speaker)
            row.audio = recording
            if not is_spoken:
                row.problem = Filtered.OTHER_TIER, f"tier {tier.name!r:.60}"
            yield row
