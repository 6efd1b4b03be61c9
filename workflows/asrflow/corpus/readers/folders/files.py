"""The recordings and transcripts under a path, and which belong together."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from asrflow.corpus.readers.reading import Reading
from asrflow.io.audio.formats import AUDIO_SUFFIXES

# Of several transcripts of one recording, the first here is used.
FORMAT_BY_SUFFIX = {
    ".eaf": "elan",
    ".textgrid": "textgrid",
    ".srt": "subtitles",
    ".vtt": "subtitles",
    ".lab": "clips",
    ".txt": "clips",
    ".stm": "stm",
}
_AUDIO_RANKS = {suffix: rank for rank, suffix in enumerate(AUDIO_SUFFIXES)}
# Such a folder tells the kind of its files, and nothing of whose they are.
_OF_A_KIND = re.compile(
    r"(?:wav|flac|mp3|ogg|opus|sph|audio|sound|clip|recording|video|media|data|txt|text|lab|label"
    r"|trans|transcript|transcription|annotation|stm|srt|vtt|sub|subtitle|caption|textgrid|eaf"
    r"|elan)s?(?:_?(?:8|16|22|24|44|48)k?)?",
    re.IGNORECASE,
)


class File(NamedTuple):
    path: str
    folder: str
    place: tuple[str, ...]
    """Its folders below the source, less those such as `wav` and `txt`."""
    stem: str
    suffix: str


class Files:
    def __init__(self, reading: Reading, path: Path) -> None:
        self._reading, root = reading, reading.source.audio_root
        top = path if path.is_dir() else path.parent
        found = self._under(top, _is_visible if path.is_dir() else _OF_A_KIND.fullmatch)
        self.nearby = [file for file in found if file.suffix in FORMAT_BY_SUFFIX]
        self.transcripts = self.nearby if path.is_dir() else [_file(str(top), path.name, ())]
        if root:
            found = self._under(root, _is_visible)
        elif _OF_A_KIND.fullmatch(top.name) and not any(f.suffix in _AUDIO_RANKS for f in found):
            found = self._under(top.parent, _OF_A_KIND.fullmatch)
        self.recordings = [file for file in found if file.suffix in _AUDIO_RANKS]
        self._by_name: dict[tuple[object, str], File] = {}
        self._places: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        # A WAV file wins over the video of the same name.
        for file in sorted(self.recordings, key=lambda file: -_AUDIO_RANKS[file.suffix]):
            self._by_name[file.folder, file.stem] = self._by_name[file.place, file.stem] = file
            self._places[file.stem].add(file.place)

    def recording_of(self, transcript: File) -> File | None:
        """Also for `talk.en.srt` and `talk.wav.txt`, where no recording has the whole name."""
        stems = (transcript.stem, transcript.stem.rpartition(".")[0])
        return next(filter(None, (self._near(transcript, stem) for stem in stems)), None)

    def named_by(self, transcript: File, name: str) -> File | None:
        """With or without a suffix, and anywhere, as long as only one recording has that name."""
        name = unicodedata.normalize("NFC", re.split(r"[/\\]", name)[-1])
        stem, suffix = os.path.splitext(name)
        stem = stem if suffix.lower() in _AUDIO_RANKS else name
        if (near := self._near(transcript, stem)) or len(self._places.get(stem, ())) != 1:
            return near
        return self._by_name[next(iter(self._places[stem])), stem]

    def _near(self, transcript: File, stem: str) -> File | None:
        found = self._by_name.get
        return found((transcript.folder, stem)) or found((transcript.place, stem))

    def _under(self, top: Path, enters: Callable[[str], object]) -> list[File]:
        files = []
        for folder, names in self._reading.walk(top, enters):
            parts = Path(folder).relative_to(top).parts
            place = tuple(part for part in parts if not _OF_A_KIND.fullmatch(part))
            files += [_file(folder, name, place) for name in names]
        return files


def _file(folder: str, name: str, place: tuple[str, ...]) -> File:
    stem, suffix = os.path.splitext(unicodedata.normalize("NFC", name))
    return File(os.path.join(folder, name), folder, place, stem, suffix.lower())


def _is_visible(name: str) -> bool:
    return name[0] != "."
