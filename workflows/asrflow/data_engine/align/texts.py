"""The text that a recording is aligned with."""

from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.corpus.readers.listing import ListedRecording
from asrflow.corpus.records import Broken, Objection
from asrflow.io.records import text_of
from asrflow.io.records.cues import SUBTITLE_SUFFIXES, read_cues
from asrflow.io.textfile import open_text, require_text

_TEXT_SUFFIXES = (".txt", *SUBTITLE_SUFFIXES)


def find_text(listed: ListedRecording) -> str | Objection:
    """The row's own, or else that of the file beside the recording."""
    if text := text_of(listed.fields):
        return text
    audio = Path(listed.recording.path)
    beside = (audio.with_suffix(case(s)) for s in _TEXT_SUFFIXES for case in (str, str.upper))
    if listed.recording.offset is not None or not (
        path := next(filter(Path.is_file, beside), None)
    ):
        return Broken.NO_TEXT, f"it needs a text field, or {audio.stem}.txt, .srt or .vtt beside it"
    try:
        if path.suffix.lower() != ".txt":
            return "\n".join(cue.text for cue in sorted(read_cues(path), key=lambda c: c.start))
        with open_text(path) as file:
            require_text(path, 1, text := "".join(file.chunks()))
        return text
    except UserError as error:
        return Broken.MALFORMED, str(error).rstrip(".")
