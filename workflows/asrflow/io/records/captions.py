"""SubRip (SRT) and WebVTT files, as the captions that they put on the screen.

No library's parser serves: pysubs2 takes notes, headers and a cue without times for text of the
cue before, drops what stands in braces, and tells no line numbers.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from asrflow.io.records import BadRecord, Flaw
from asrflow.io.textfile import TextFile, excerpt, is_undecoded

_LONGEST_CUE = 10_000
_TIMING = re.compile(r"\d:\d\d[\d:.,]{0,12} {0,9}[-–—]{1,3} ?>|-->\s{0,9}\d{1,9}[:.,]\d")
_CLOCK = r"(?:(\d{1,9}):)?(\d\d?):(\d\d?)(?:[.,](\d{1,9}))?(?![\d:.,])"
_TIMES = re.compile(rf"(?:\d{{1,9}}\s+)?{_CLOCK}\s*[-–—]{{1,3}} ?>\s*{_CLOCK}")
_HEADER = re.compile(r"^WEBVTT(?=\s)|WEBVTT$")
_NO_CUE = re.compile(r"(?:NOTE|STYLE|REGION|WEBVTT|X-TIMESTAMP-MAP)\b|```")
_MPEG_TICKS, _MPEG_WRAP = 90_000, 1 << 33
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
_WORD_TIME = re.compile(r"<[\d:]+\.\d+>")
_RUBY = re.compile(r"<r[tp]>.*?</(?:r[tp]|ruby)>")
_BREAK = re.compile(r"<br ?/?>|\\[Nn]", re.IGNORECASE)
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>|< */? *[bisu] *>|\{(?:\\[^{}]*|/?[bisu]|[cfsyCFSY]:\S*)\}")
# SRT that was made from SSA keeps its comments. In WebVTT, braces are text.
_COMMENT = re.compile(r"^\{[^\\{}]*\}|\{[^\\{}]*\}$")
_DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


@dataclass(slots=True)
class Caption:
    line: int
    piece: int
    """Which of several joined files it is from."""
    start: float
    end: float
    lines: list[str] = field(default_factory=list)
    """Without tags. Only the first may be empty."""
    voices: set[str] = field(default_factory=set)
    styled: str | None = None
    """Its text with the tags, where those set a part of it off."""
    has_word_times: bool = False
    flaw: BadRecord | None = None

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip()


def begins_as_subtitles(head: str) -> bool:
    first = head.lstrip("\ufeff \n").split("\n", 2)[:2]
    return first[0].startswith("WEBVTT") or any(map(_TIMES.match, first))


def captions_in(file: TextFile) -> Iterator[Caption]:
    """In the file's order. One whose times are unknown has the start of the one before."""
    piece, shift, first_shift, start = 0, 0.0, None, 0.0
    is_vtt = file.head.lstrip("\ufeff \n").startswith("WEBVTT")
    for line, name, timing, below, next_name in _blocks(file):
        following = str(int(name[:9]) + 1) if name.isdecimal() else None
        is_next = next_name == following
        own, *others = _paragraphs(line, below, following if next_name and not is_next else None)
        if name in ("0", "1"):
            piece += 1
        # An empty line within a cue is against the rules, but common.
        may_go_on = timing and (is_next or not any(map(str.strip, own[1])))
        while may_go_on and others and not _begins_anew(others[0][1], is_next):
            own[1].extend(others.pop(0)[1])
        if not is_vtt:
            own[1][:] = [_COMMENT.sub("", text) for text in own[1]]
        if times := _TIMES.match(timing):
            start, end = (round(_seconds(*times.groups()[at : at + 4]) + shift, 3) for at in (0, 4))
            yield _filled(Caption(line, piece, start, end), own[1])
        elif timing:
            flaw = BadRecord(Flaw.MALFORMED, f"{excerpt(timing)!r} is not a start and an end")
            yield _filled(Caption(line, piece, start, start, flaw=flaw), own[1])
        for number, lines in others:
            if lines[0].startswith("WEBVTT"):
                piece += 1
            if (stated := _stream_shift(lines)) is not None:
                first_shift = stated if first_shift is None else first_shift
                shift = stated - first_shift
                if shift < -_MPEG_WRAP / _MPEG_TICKS / 2:
                    shift += _MPEG_WRAP / _MPEG_TICKS
            words = lines[1:] if lines[0].isdecimal() else lines
            is_title = not (timing or is_vtt or lines[0].isdecimal())
            if words and not is_title and not _NO_CUE.match(lines[0]):
                flaw = BadRecord(Flaw.MALFORMED, f"{excerpt(words[0])!r} has no line of times")
                yield _filled(Caption(number, piece, start, start, flaw=flaw), words)


def _blocks(file: TextFile) -> Iterator[tuple[int, str, str, list[str], str]]:
    """Each line of times: its number, its cue's name, itself, what follows, and the next name."""
    start, name, timing = -1, "", ""
    below = [""]
    for number, line in file.lines():
        if not _TIMING.search(line):
            below.append(line.strip("\x1a"))
            continue
        next_name = _take_name(below)
        yield start, name, timing, below, next_name
        start, name, timing, below = number, next_name, line.strip(), []
    yield start, name, timing, below, ""


def _take_name(above: list[str]) -> str:
    last = max((place for place, line in enumerate(above) if line.strip()), default=None)
    if last is None or _HEADER.search(above[last]) or _NO_CUE.match(above[last]):
        return ""
    is_number, adjoins = above[last].strip().isdecimal(), last == len(above) - 1
    stands_alone = last > 0 and not above[last - 1].strip()
    return above.pop(last).strip() if is_number + adjoins + stands_alone >= 2 else ""


def _paragraphs(
    line: int, below: list[str], missing_name: str | None
) -> list[tuple[int, list[str]]]:
    """Each with its line. The first is what stands right under the times, and may be empty."""
    found: list[tuple[int, list[str]]] = [(line, [])]
    is_apart = False
    for number, text in enumerate(below, line + 1):
        if header := _HEADER.search(text):  # `cat` need not leave an empty line above it.
            found[-1][1].extend(filter(None, [text[: header.start()]]))
            text, is_apart = "WEBVTT", True
        if (text.strip() and is_apart) or text == missing_name:
            found.append((number, []))
        # Rolling captions begin on a clear screen with a line of one space.
        is_apart = not (text.strip() or (text and number == line + 1))
        if not is_apart:
            found[-1][1].append(text.strip())
    return found


def _begins_anew(paragraph: list[str], is_next: bool) -> bool:
    return bool(_NO_CUE.match(paragraph[0])) or (paragraph[0].isdecimal() and not is_next)


def _stream_shift(header: list[str]) -> float | None:
    """What a piece of a stream adds to its own times to get those of the stream."""
    stated = " ".join(line for line in header if line.startswith("X-TIMESTAMP-MAP"))
    ticks = re.search(r"MPEGTS: ?(\d{1,18})", stated)
    local = re.search(f"LOCAL: ?{_CLOCK}", stated.replace(",", " "))
    return int(ticks[1]) / _MPEG_TICKS - _seconds(*local.groups()) if ticks and local else None


def _seconds(*clock: str | None) -> float:
    hours, minutes, seconds, fraction = (part or "0" for part in clock)
    return 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")


def _filled(caption: Caption, lines: list[str]) -> Caption:
    written = "\n".join(lines)
    if is_undecoded(written):
        caption.flaw = BadRecord(Flaw.ENCODING, excerpt(" ".join(lines)))
    elif len(written) > _LONGEST_CUE:
        caption.flaw = BadRecord(Flaw.MALFORMED, f"a cue of over {_LONGEST_CUE:,} characters")
    else:
        written, word_times = _WORD_TIME.subn("", _RUBY.sub("", _BREAK.sub("\n", written)))
        parts = _TAG.split(written.replace("\\h", " "))
        plain = _DIRECTION_MARKS.sub("", html.unescape("".join(parts)))
        first, *rest = (" ".join(line.split()) for line in plain.split("\n"))
        caption.lines, caption.has_word_times = [first, *filter(None, rest)], word_times > 0
        caption.voices = {html.unescape(voice).strip() for voice in _VOICE.findall(written)}
        if len([part for part in parts if part.strip()]) > 1:
            caption.styled = written
    return caption
