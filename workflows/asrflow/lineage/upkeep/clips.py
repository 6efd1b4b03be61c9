"""Telling asrflow's clips in `artifacts/converted/` from other files, and deleting them."""

import re
import uuid
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from asrflow.store.ownership import NOT_OURS, Foreign

_SUBFOLDER = re.compile("[0-9a-f]{2}")
_CLIP = re.compile(r"([0-9a-f]{32})\.flac")
_HALF_WRITTEN = re.compile(rf"\.{_CLIP.pattern}\.[0-9a-f]{{8}}\.partial")


def sort_clips(
    folder: Path, played: Collection[str], listed: Collection[str]
) -> tuple[list[Path], list[Foreign]]:
    """The files that asrflow made and nothing plays, and those that it cannot show it made.

    The proof is the audio id: `listed` by a merge, or in the clip's own tag.
    """
    if folder.is_symlink():
        return [], [Foreign(folder, "a link")]
    unused, others = [], []
    for subfolder in sorted(folder.glob("*")):
        if (
            subfolder.is_symlink()
            or subfolder.is_file()
            or not _SUBFOLDER.fullmatch(subfolder.name)
        ):
            others.append(subfolder)
            continue
        for path in sorted(subfolder.glob("*")):
            named = _CLIP.fullmatch(path.name) or _HALF_WRITTEN.fullmatch(path.name)
            if not named or named[1][:2] != subfolder.name or path.is_symlink() or path.is_dir():
                others.append(path)
            elif named.re is _HALF_WRITTEN:
                unused.append(path)
            elif named[1] not in played:
                (unused if named[1] in listed or _is_tagged(path) else others).append(path)
    return unused, [Foreign(path, f"{NOT_OURS}, as far as any record shows") for path in others]


def delete_clips(paths: Iterable[Path], played_now: Callable[[], Collection[str] | None]) -> int:
    """Delete those that are still not played, and return their size. None stands for all."""
    hidden, freed = {}, 0
    for path in paths:
        aside = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
        with suppress(FileNotFoundError):
            hidden[path] = path.rename(aside) if path.suffix == ".flac" else path
    # A merge that began meanwhile may have seen a clip and so not converted it. Those go back.
    played = None
    try:
        played = played_now()
    finally:
        for path, aside in hidden.items():
            with suppress(FileNotFoundError):
                if played is None or path.stem in played:
                    aside.replace(path)
                else:
                    freed += aside.stat().st_size
                    aside.unlink()
    return freed


def _is_tagged(path: Path) -> bool:
    import soundfile

    with suppress(soundfile.SoundFileError), soundfile.SoundFile(path) as sound:
        return sound.comment == f"asrflow {path.stem}"
    return False
