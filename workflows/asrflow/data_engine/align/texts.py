"""The text of a long recording: its row's, or that of the file that `merge` would pair with it."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.corpus.readers.folders.files import File, Files
from asrflow.corpus.readers.listing import ListedRecording
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, Objection
from asrflow.corpus.settings import Source
from asrflow.io.records import text_of
from asrflow.io.records.cues import is_subtitles, spoken_cues
from asrflow.io.textfile import open_text, require_text

# A script is closer to the speech than subtitles, which are often shortened.
_SUFFIXES = (".txt", ".srt", ".vtt", ".lab")
_Claims = dict[tuple[str, str], list[tuple[tuple[bool, int], File]]]
"""By the folder and stem of a recording: its transcripts, each with its rank."""


class Texts:
    """Their files are looked for in the folders among `paths`, and beside each recording."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._claims: _Claims = defaultdict(list)
        self._searched: set[str] = set()
        for folder in filter(os.path.isdir, paths):
            self._search(Path(folder))

    def find(self, listed: ListedRecording) -> str | Objection:
        if text := text_of(listed.fields):
            return text
        recording = Path(listed.recording.path)
        folder = os.path.abspath(recording.parent)
        try:
            if folder not in self._searched:
                self._search(recording)
            claims = self._claims[folder, unicodedata.normalize("NFC", recording.stem)]
            if not claims or listed.recording.offset is not None:
                names = f"{recording.stem}.txt, .srt or .vtt"
                return Broken.NO_TEXT, f"it needs a text field, or {names} beside it"
            best, *rivals = sorted({file.path for rank, file in claims if rank == min(claims)[0]})
            if rivals:
                return Broken.MALFORMED, f"{best} and {rivals[0]} are both its text; keep one"
            with open_text(Path(best)) as file:
                if is_subtitles(file):
                    return "\n".join(cue.text for cue in spoken_cues(file))
                require_text(file.path, 1, text := "".join(file.chunks()))
                return text
        except UserError as error:
            return Broken.MALFORMED, str(error).rstrip(".")

    def _search(self, path: Path) -> None:
        path = Path(os.path.abspath(path))
        files = Files(Reading(Source.model_validate(path), "train", Path()), path)
        self._searched |= {file.folder for file in files.recordings}
        for file in files.nearby:
            if file.suffix in _SUFFIXES:
                owner = files.recording_of(file) or file
                rank = file.stem != owner.stem, _SUFFIXES.index(file.suffix)
                self._claims[owner.folder, owner.stem].append((rank, file))
