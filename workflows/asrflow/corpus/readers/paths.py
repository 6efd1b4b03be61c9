"""From the audio path that a row states to the file that it means."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from asrflow.base.urls import is_url
from asrflow.corpus.readers.reading import Reading
from asrflow.io.audio.formats import AUDIO_SUFFIXES

_LONGEST_PATH = 4096
_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:/")
_real_folder = lru_cache(maxsize=1024)(os.path.realpath)

Locate = Callable[[str], str]


def locator(reading: Reading, *folders: Path) -> Locate:
    """Turns a stated audio path into an absolute one. The first folder that has it wins."""
    root = reading.source.audio_root
    prefixes = [os.path.join(folder, "") for folder in ([root] if root else folders)]
    is_simple, suffixes = root is None and len(prefixes) == 1, [*AUDIO_SUFFIXES, ".WAV"]

    def locate(stated: str) -> str:
        if "://" in stated and is_url(stated):
            return reading.copy_of(stated)
        is_plain = stated.isascii() and "\\" not in stated and "./" not in stated
        if is_simple and is_plain and stated[0] != "~" and "." in stated[-5:]:
            return stated if stated[0] == "/" else prefixes[0] + stated
        if len(stated) > _LONGEST_PATH:
            return stated
        tried = []
        for path in _candidates(stated, prefixes, suffixes, root is not None):
            # Which candidate exists can change only with its folder.
            reading.watch(os.path.dirname(path))
            if os.path.isfile(path):
                suffixes.sort(key=lambda suffix: not path.endswith(suffix))
                return path
            tried.append(path)
        return tried[0]

    return locate


def _candidates(
    stated: str, prefixes: list[str], suffixes: list[str], is_rooted: bool
) -> Iterator[str]:
    slashed = os.path.expanduser(stated.replace("\\", "/"))
    forms = (unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
    names = list(dict.fromkeys((slashed, *forms, stated)))
    if "." not in slashed[-5:]:
        names = [slashed + suffix for suffix in suffixes] + names
    for name in names:
        for prefix in prefixes:
            yield _without_dots(os.path.join(prefix, name))
    if is_rooted and (slashed[0] == "/" or _WINDOWS_DRIVE.match(slashed)):
        # The clips have moved: look for ever shorter ends of the old path under audio_root.
        parts = slashed.split("/")
        yield from (prefixes[0] + "/".join(parts[start:]) for start in range(1, len(parts)))


def _without_dots(path: str) -> str:
    """NeMo would cancel `..` against a link's name, so the file system resolves it here."""
    if "/../" not in path or "\0" in path:
        return os.path.normpath(path)
    folder, name = os.path.split(path)
    return os.path.join(_real_folder(folder), name)
