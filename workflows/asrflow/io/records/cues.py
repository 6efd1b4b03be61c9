"""The cues of subtitles: what was said, once, and when."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from asrflow.base.errors import UserError
from asrflow.io.records import BadRecord, Flaw
from asrflow.io.records.captions import Caption, begins_as_subtitles, captions_in
from asrflow.io.textfile import TextFile

_MOMENT = 0.1
"""Seconds in which nothing can be said."""
_LONGEST_PAUSE_IN_A_LINE = 2.0
_HARMLESS_OVERLAP = 0.5
_CAPTIONS_NEARBY = 4
_SHORTEST_SURE_REPEAT = 12


@dataclass(slots=True)
class Cue:
    line: int
    start: float
    end: float
    text: str
    """On one line. Empty where the cue only notes a sound."""
    speaker: str | None = None
    flaw: BadRecord | None = None
    is_talked_over: bool = False


def is_subtitles(file: TextFile) -> bool:
    name = file.path.name.lower().removesuffix(".gz")
    return name.endswith((".srt", ".vtt")) or begins_as_subtitles(file.head)


def spoken_cues(file: TextFile) -> list[Cue]:
    """For their text: those that have any, in order, also of several files that were joined."""
    cues = [cue for part in _parts(file) for cue in _cues(part)]
    for cue in cues:
        if cue.flaw:
            raise cue.flaw.error(file.path, cue.line)
    if not cues:
        raise UserError(f"{file.path} has no cues. Give subtitles in SRT or WebVTT format.")
    return [cue for cue in cues if cue.text]


def cues_in(file: TextFile) -> Iterator[Cue]:
    """For their times, in one recording: all, with their flaws."""
    first, *others = _parts(file)
    yield from _cues(first)
    for part in others:
        detail = f"the times start again at line {part[0].line}; give each recording its own file"
        yield from (replace(cue, flaw=BadRecord(Flaw.MALFORMED, detail)) for cue in _cues(part))


def _parts(file: TextFile) -> list[list[Caption]]:
    """A file that was joined on is a part of its own if its times start again."""
    parts: list[list[Caption]] = [[]]
    seen: dict[tuple[float, str], Caption] = {}
    for caption in captions_in(file):
        if not caption.flaw:
            # A stream has the cue on a seam in both pieces.
            first = seen.setdefault((caption.start, caption.text), caption)
            if first is not caption:
                first.end = max(first.end, caption.end)
                continue
        last = parts[-1][-1] if parts[-1] else caption
        if caption.piece != last.piece and caption.start < last.start:
            parts.append([])
        parts[-1].append(caption)
    return [sorted(part, key=lambda caption: caption.start) for part in parts]


def _cues(captions: list[Caption]) -> list[Cue]:
    from asrflow.io.records.spoken import spoken

    captions = list(_unrolled(_without_redraws(captions)))
    cues: list[Cue] = []
    for shown, (text, speakers) in zip(captions, spoken([c.text for c in captions]), strict=True):
        if len(speakers := {*shown.voices} or speakers) != 1:
            speakers = {None}
        cue = Cue(shown.line, shown.start, shown.end, text, speakers.pop(), shown.flaw)
        last = cues[-1] if cues else None
        if last and _is_speech(last) and _is_speech(cue) and last.start == cue.start:
            last.text, last.end = f"{last.text} {text}", max(last.end, cue.end)
            last.speaker = last.speaker if last.speaker == cue.speaker else None
        else:
            cues.append(cue)
    _part_overlaps(list(filter(_is_speech, cues)))
    return cues


def _is_speech(cue: Cue) -> bool:
    return bool(cue.text) and not cue.flaw and cue.end > cue.start


def _without_redraws(captions: list[Caption]) -> list[Caption]:
    """One caption for a text that stays up while a highlight moves, or over a stream's seam."""
    kept: list[Caption] = []
    styles: set[str | None] = set()
    for last, caption in zip([None, *captions], captions, strict=False):
        if last and last.text == caption.text and not (last.flaw or caption.flaw):
            gap = caption.start - last.end
            if last.has_word_times or caption.has_word_times:
                is_redrawn = False
            elif caption.styled:  # A highlight that comes round again is the line said again.
                is_redrawn = caption.styled not in styles and gap < _LONGEST_PAUSE_IN_A_LINE
            else:
                is_redrawn = any(styles) and gap < _MOMENT
            if is_redrawn or (last.piece != caption.piece and gap < _MOMENT / 10):
                kept[-1] = replace(kept[-1], end=max(last.end, caption.end))
                styles.add(caption.styled)
                continue
        kept.append(caption)
        styles = {caption.styled}
    return kept


def _unrolled(captions: list[Caption]) -> Iterator[Caption]:
    """Rolling captions begin with the end of the one before. A single such repeat may be said."""
    repeats = [0, *(_repeated(*pair) for pair in pairwise(captions))]
    signs = [0]
    for (last, caption), repeat in zip(pairwise(captions), repeats[1:], strict=True):
        if repeat and caption.end - caption.start < _MOMENT / 2:
            signs.append(2)  # A flash between two captions.
        elif 0 < repeat < len(caption.text) and last.text != caption.text:
            signs.append(2 if caption.has_word_times else 1)
        else:
            signs.append(0)
    held = None
    for place, caption in enumerate(captions):
        rolls = sum(signs[max(place - _CAPTIONS_NEARBY, 0) : place + _CAPTIONS_NEARBY + 1]) > 1
        new = caption.text[repeats[place] :] if rolls else caption.text
        if held and new[:1] not in ("", "\n") and new != caption.text and len(new.split()) < 3:
            # Live captions grow by a word or two, which is too little for a row.
            held = replace(held, end=caption.end, lines=(held.text + new).split("\n"))
        elif new or caption.flaw or not rolls:
            if held:
                yield held
            held = replace(caption, lines=new.split("\n"))
    if held:
        yield held


def _repeated(last: Caption, caption: Caption) -> int:
    """The number of characters with which `caption` begins and `last` ends."""
    before, text = last.text.replace("\n", " "), caption.text.replace("\n", " ")
    adjoins, found = caption.start - last.end < _MOMENT, 0
    start = before.find(text[0]) if text and caption.lines[0] else -1
    while start >= 0:
        size = len(before) - start
        if text.startswith(before[start:]):
            begins_line = not start or last.text[start - 1] == "\n"
            following = caption.text[size : size + 1]
            ends_word = following.lower() == following.upper() and following not in tuple(".,!?'’")
            is_sure = adjoins and ends_word and (begins_line or size >= _SHORTEST_SURE_REPEAT)
            if not following:
                found = size if is_sure else 0
            elif is_sure or (begins_line and following == "\n"):
                return size
        start = before.find(text[0], start + 1)
    return found


def _part_overlaps(cues: list[Cue]) -> None:
    """A cue that stays up under the next ends there. Where two speak at once, no cut is right."""
    overlaps = [pair for pair in pairwise(cues) if pair[1].start < pair[0].end <= pair[1].end]
    stay_up = len(overlaps) > max((len(cues) - 1) / 2, 1)
    for cue, following in pairwise(cues):
        if (seconds := cue.end - following.start) <= 0:
            continue
        are_two = bool(cue.speaker and following.speaker and cue.speaker != following.speaker)
        if stay_up or not (are_two or following.end < cue.end - _MOMENT):
            cue.end = following.start
        elif seconds > _HARMLESS_OVERLAP:
            cue.is_talked_over, following.is_talked_over = True, are_two
