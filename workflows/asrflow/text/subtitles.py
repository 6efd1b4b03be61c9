"""Timed words as SubRip (SRT) subtitles."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len

from asrflow.text.scripts import is_unspaced

_LINE_WIDTH = 42
_LONGEST_CUE_SECONDS = 6.0
_PAUSE_SECONDS = 0.7
_LINGER_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Word:
    word: str
    start: float
    end: float
    confidence: float


def join_texts(texts: Iterable[str]) -> str:
    """With single spaces, and with none inside a script that is written without them."""
    spelled = (text if is_unspaced(None, text) else f" {text} " for text in texts)
    return " ".join("".join(spelled).split())


def within(words: Iterable[Word], limit: float) -> list[Word]:
    """A segment's last frame may reach past its audio."""
    return [replace(word, start=min(word.start, limit), end=min(word.end, limit)) for word in words]


def as_srt(words: Sequence[Word], seconds: float) -> str:
    """A cue stays a moment past its last word, but not into the next cue or past `seconds`."""
    cues = list(_cues(words))
    limits = [*(cue[0].start for cue in cues[1:]), seconds]
    return "".join(
        f"{number}\n"
        f"{_clock(cue[0].start)} --> {_clock(min(cue[-1].end + _LINGER_SECONDS, limit))}\n"
        f"{textwrap.fill(_text(cue), _LINE_WIDTH, break_long_words=False)}\n\n"
        for number, (cue, limit) in enumerate(zip(cues, limits, strict=False), start=1)
    )


def _cues(words: Sequence[Word]) -> Iterator[list[Word]]:
    cue: list[Word] = []
    for word in words:
        if cue and (
            word.start - cue[-1].end > _PAUSE_SECONDS
            or word.end - cue[0].start > _LONGEST_CUE_SECONDS
            or _needs_a_third_line([*cue, word])
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _needs_a_third_line(cue: Sequence[Word]) -> bool:
    text = _text(cue)
    return cell_len(text) > 2 * _LINE_WIDTH or len(textwrap.wrap(text, _LINE_WIDTH)) > 2


def _text(cue: Sequence[Word]) -> str:
    return join_texts(word.word for word in cue)


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"
