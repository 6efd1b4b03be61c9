"""Praat's TextGrid and ELAN's files, in which only some tiers hold what was said.

An annotation's number in its file, from 1, stands for its line.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import count, permutations
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from asrflow.base.errors import UserError
from asrflow.corpus.readers.fields import broken, whole_text
from asrflow.corpus.readers.folders.transcripts import timed_row
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, Filtered, RawRow

if TYPE_CHECKING:
    from pympi.Elan import Eaf

_LARGEST_FILE_MB = 100
# Words in tiers' names, among them the markers of Toolbox and of the MAUS aligner.
_NOT_SPEECH = re.compile(
    r"(?:word|phone|phoneme|syllable|morph|morpheme|tone|note|comment|translation|gesture|event"
    r"|noise)s?|gloss(?:es)?|phonetic|ipa|pos|ref|ft|mb|ge|ps|mau|kan"
)
_NAMES_NO_SPEAKER = re.compile(
    r"(?:text|transcript|transcription|sentence|utterance|phrase|segment|speech|default|tier"
    r"|orthography|ortho|ort|tx|silence)s?",
    re.IGNORECASE,
)
_STATED_INTERVALS = re.compile(r'"IntervalTier"\s+[^\n]*\n[^\n]*\n[^\n]*\n[^\d\n]*(\d+)')


@dataclass(frozen=True)
class _Tier:
    name: str
    annotations: list[tuple[float | None, float | None, str]]
    speaker: str | None = None
    parent: str | None = None
    has_fixed_values: bool = False


def read_textgrid(reading: Reading, path: Path) -> Iterator[RawRow]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    text, problem = whole_text(reading, path, _LARGEST_FILE_MB)
    if problem:
        return iter([RawRow(str(path), 1, problem=problem)])
    # praatio finds the header's fields by their lines, and needs the last line's end.
    text = "\n".join(filter(None, map(str.strip, text.split("\n")))).replace("\n", "\n\n", 1) + "\n"
    try:
        tiers = [
            _Tier(tier["name"], [(float(a), float(b), said) for a, b, said in tier["entries"]])
            for tier in parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
            if tier["class"] == "IntervalTier"
        ]
    except (PraatioException, AttributeError, LookupError, ValueError):
        return _unreadable(path, "not a TextGrid text file as Praat saves it")
    found = sum(len(tier.annotations) for tier in tiers)
    if found < (stated := sum(map(int, _STATED_INTERVALS.findall(text)))):
        return _unreadable(path, f"only {found:,} of its {stated:,} intervals can be read")
    for tier in tiers:  # An empty interval is a pause.
        tier.annotations[:] = [interval for interval in tier.annotations if interval[2]]
    return _rows(reading, path, tiers, "")


def read_elan(reading: Reading, path: Path) -> Iterator[RawRow]:
    from pympi.Elan import Eaf

    reading.watch(path)
    try:
        if path.stat().st_size > _LARGEST_FILE_MB * 1_000_000:
            return _unreadable(path, f"{path} is longer than {_LARGEST_FILE_MB} MB")
        eaf = Eaf(str(path), suppress_version_warning=True)
        linked = sorted(eaf.media_descriptors, key=lambda m: "audio" not in m.get("MIME_TYPE", ""))
        media: dict[str, str] = next(iter(linked), {})
        tiers = [_elan_tier(eaf, name, int(media.get("TIME_ORIGIN", 0))) for name in eaf.tiers]
    except Exception as error:  # pympi raises the base class.
        return _unreadable(path, f"not as ELAN saves it: {error!r:.80}")
    return _rows(reading, path, tiers, unquote(media.get("MEDIA_URL", "")))


def _elan_tier(eaf: "Eaf", name: str, origin: int) -> _Tier:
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
    kind = eaf.linguistic_types.get(about.get("LINGUISTIC_TYPE_REF"), {})
    return _Tier(
        name,
        [(*times(annotation), " ".join(parts)) for annotation, parts in texts.items()],
        about.get("PARTICIPANT"),
        about.get("PARENT_REF"),
        "CONTROLLED_VOCABULARY_REF" in kind,
    )


def _unreadable(path: Path, detail: str) -> Iterator[RawRow]:
    yield broken(str(path), 1, Broken.MALFORMED, detail)


def _rows(reading: Reading, path: Path, tiers: list[_Tier], recording: str) -> Iterator[RawRow]:
    if wanted := reading.source.tiers:
        spoken = [t for t in tiers if any(t.name == w or fnmatchcase(t.name, w) for w in wanted)]
    else:
        spoken = _transcripts(path, tiers)
    numbers = count(1)
    for tier in tiers:
        is_named = not _NAMES_NO_SPEAKER.fullmatch(tier.name)
        speaker, is_spoken = tier.speaker or (tier.name if is_named else None), tier in spoken
        for start, end, text in tier.annotations:
            row = timed_row(path, next(numbers), start, end, text, speaker)
            row.audio = recording
            if not is_spoken:
                row.problem = Filtered.OTHER_TIER, f"tier {tier.name!r:.60}"
            yield row


def _transcripts(path: Path, tiers: list[_Tier]) -> list[_Tier]:
    """The tiers that nothing marks as something else, and that do not depend on such a tier."""
    likely = [
        tier
        for tier in tiers
        if any(text for _, _, text in tier.annotations)
        and not tier.has_fixed_values
        and not any(map(_NOT_SPEECH.fullmatch, re.findall("[a-z]+", tier.name.lower())))
    ]
    parents, names = {tier.name: tier.parent for tier in tiers}, {tier.name for tier in likely}

    def is_below_another(tier: _Tier) -> bool:
        ancestors: list[str | None] = [tier.parent]
        while ancestors[-1] and len(ancestors) < len(tiers):
            ancestors.append(parents.get(ancestors[-1]))
        return not names.isdisjoint(ancestors)

    likely = [tier for tier in likely if not is_below_another(tier)]
    for first, second in permutations(likely, 2):
        starts, ends = ({timed[side] for timed in second.annotations} for side in (0, 1))
        shared = sum(start in starts and end in ends for start, end, _ in first.annotations)
        if 2 * shared > len(first.annotations):
            raise UserError(
                f"{path}: the tiers {first.name!r} and {second.name!r} mark the same stretches, so "
                "they are not two speakers. Name the tiers that hold the transcripts, as in "
                "{path:FOLDER,tiers:[NAME]}."
            )
    return likely
