"""The cues of SubRip (SRT) and WebVTT subtitles.

pysubs2 is given one cue at a time. Given a whole file, it tells no line numbers, and takes
WebVTT's notes and cue names, or a cue with a mistyped time, for text of the cue before.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.io.records import BadRecord, Flaw
from asrflow.io.textfile import TextFile, excerpt, is_undecoded, open_text

SUBTITLE_SUFFIXES = (".srt", ".vtt")
_LONGEST_CUE = 10_000
_TIMING = re.compile(r"\d:\d\d[\d:.,]{0,12} {0,9}[-–—]{1,3} ?>|-->\s{0,9}\d{1,9}[:.,]\d")
_VTT_BLOCK = re.compile(r"\n\s*?\n(?:NOTE|STYLE|REGION)\b(?:.|\n(?![ \t]*\n))*")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
_WORD_TIME = re.compile(r"<[\d:]+\.\d+>")
_RUBY = re.compile(r"<rt>.*?</(?:rt|ruby)>")


@dataclass(frozen=True, slots=True)
class Cue:
    start: float
    end: float
    text: str
    """On one line and without tags. It may be empty."""
    speaker: str | None


def read_cues(path: Path, encoding: str | None = None) -> list[Cue]:
    """Those that have text, in the file's order."""
    cues = []
    with open_text(path, encoding) as file:
        for line, cue in cues_in(file):
            if isinstance(cue, BadRecord):
                raise cue.error(path, line)
            cues.append(cue)
    if not cues:
        raise UserError(f"{path} has no cues. Give subtitles in SRT or WebVTT format.")
    return [cue for cue in cues if cue.text]


def cues_in(file: TextFile) -> Iterator[tuple[int, Cue | BadRecord]]:
    """Each with the line of its times."""
    # Automatic captions time each word, and show each line again above the next.
    rolls, shown = _WORD_TIME.search(file.head) is not None, None
    for number, timing, lines in _blocks(file):
        is_repeat = rolls and lines and _plain(lines[0]) == shown and "<" not in lines[0]
        shown = _plain(lines[-1]) if lines else None
        if lines[1:] or not is_repeat:
            yield number, _cue(timing, " ".join(lines[1:] if is_repeat else lines))


def _blocks(file: TextFile) -> Iterator[tuple[int, str, list[str]]]:
    is_vtt = file.head.lstrip("\ufeff \n").startswith("WEBVTT")
    start, timing = 0, ""
    lines: list[str] = []

    def block() -> tuple[int, str, list[str]]:
        text = "\n".join(["", *lines])
        text = _VTT_BLOCK.sub("", text) if is_vtt else text
        return start, timing, list(filter(None, text.split("\n")))

    for number, line in file.lines():
        line = line.strip().strip("\x1a")
        if not _TIMING.search(line):
            if line or lines[-1:] != [""]:
                lines.append(line)
            continue
        # The line above the times is the cue's number or name.
        if lines and (lines[-1].isdecimal() or (is_vtt and lines[-2:-1] == [""])):
            lines.pop()
        if timing:
            yield block()
        start, timing, lines = number, line, []
    if timing:
        yield block()


def _plain(line: str) -> str:
    return " ".join(re.sub("<[^<>]*>", "", line).split())


def _cue(timing: str, text: str) -> Cue | BadRecord:
    from pysubs2 import SSAFile

    if is_undecoded(text):
        return BadRecord(Flaw.ENCODING, excerpt(text))
    if len(text) > _LONGEST_CUE:
        return BadRecord(Flaw.MALFORMED, f"a cue of over {_LONGEST_CUE:,} characters")
    written = f"{timing[:200]}\n{_RUBY.sub('', _WORD_TIME.sub('', text))}"
    # Only WebVTT may leave the hours out.
    events = SSAFile.from_string(written, "srt") or SSAFile.from_string(written, "vtt")
    if len(events) != 1 or timing.startswith("-"):
        return BadRecord(Flaw.MALFORMED, f"{excerpt(timing)!r} is not a start and an end")
    voices = {html.unescape(voice).strip() for voice in _VOICE.findall(text)}
    return Cue(
        events[0].start / 1000,
        events[0].end / 1000,
        " ".join(html.unescape(events[0].plaintext).split()),
        voices.pop() if len(voices) == 1 else None,
    )
