"""The rows of one plain transcript, or of one STM file."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from asrflow.corpus.readers.fields import broken, set_segment, whole_text
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, Filtered, RawRow
from asrflow.io.records.nist import first_alternatives
from asrflow.io.textfile import excerpt, is_undecoded

FindRecording = Callable[[str], str | None]
"""The path of the recording that has a name. With no name, of the transcript's namesake."""

# As in the label files of Audacity, HTK and TIMIT.
_STARTS_WITH_TIMES = re.compile(r"\s*(?:\d+[.,]\d+\s+\d+[.,]\d+|0\s+\d{4,})\s")
_STM_LABEL = re.compile(r"<(?!unk>)[^<>\s]*(?:, [^<>]*)?>(?:\s+|$)", re.IGNORECASE)
# The null word, a hesitation, a pronunciation's number, and the utterance's id.
_STM_NO_WORDS = re.compile(
    r"(?<!\S)\(?(?:@|%hesitation|%bcn?ack)\)?(?!\S)|(?<=\S)\(\d+\)|\((?=\S*[\d_])(?=\S*[^\W\d])\S+\)$",
    re.IGNORECASE,
)
_STM_SIDES = {"a": 0, "b": 1, "na": None, "<na>": None}


def read_text(reading: Reading, path: Path, _find: FindRecording) -> Iterator[RawRow]:
    text, problem = whole_text(reading, path)
    if _STARTS_WITH_TIMES.match(text):
        problem = Broken.MALFORMED, f"it holds times, not only text: {excerpt(text)[:40]!r}"
    yield RawRow(str(path), 1, text=" ".join(text.replace("\x1a", "").split()), problem=problem)


def timed_row(
    path: Path, line: int, start: object, end: object, text: str, speaker: str | None
) -> RawRow:
    row = RawRow(str(path), line, text=" ".join(text.split()), speaker=speaker)
    if not row.text:
        row.problem = Broken.NO_TEXT, "the text is empty"
    set_segment(row, start, "?" if end is None else end)
    return row


def read_stm(reading: Reading, path: Path, _find: FindRecording) -> Iterator[RawRow]:
    """NIST's lines of `recording channel speaker start end <label> text`."""

    def lines() -> Iterator[tuple[int, str]]:
        return ((n, line) for n, line in reading.content_lines(path) if not line.startswith(";;"))

    first_channel = 0 if any(line.split(None, 2)[1:2] == ["0"] for _, line in lines()) else 1
    for number, line in lines():
        if is_undecoded(line):
            yield broken(str(path), number, Broken.ENCODING, excerpt(line))
        elif len(fields := line.split(None, 5)) < 5:
            detail = f"not `recording channel speaker start end text`: {excerpt(line)}"
            yield broken(str(path), number, Broken.MALFORMED, detail)
        else:
            yield _stm_row(path, number, fields, first_channel)


def _stm_row(path: Path, line: int, fields: list[str], first_channel: int) -> RawRow:
    recording, channel, speaker, start, end, text = [*fields, ""][:6]
    if label := _STM_LABEL.match(text):
        text = text[label.end() :]
    text = _STM_NO_WORDS.sub("", first_alternatives(text))
    row = timed_row(path, line, start, end, text, speaker)
    row.audio, row.extras = recording, {"label": label[0].strip()} if label else None
    if re.fullmatch("[0-9]{1,3}", channel):
        row.channel = int(channel) - first_channel
    elif channel.lower() in _STM_SIDES:
        row.channel = _STM_SIDES[channel.lower()]
    else:
        row.problem = Broken.MALFORMED, f"the channel is {channel!r:.20}, not A, B or a number"
    row.channel_is_label = True
    if speaker == "inter_segment_gap" or row.text.lower() == "ignore_time_segment_in_scoring":
        row.problem = Filtered.NOT_SCORED, ""
    return row
