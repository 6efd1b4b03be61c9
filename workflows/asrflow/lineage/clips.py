"""For `gc`: which clips in `artifacts/converted/` are still played, and deleting the others."""

import os
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from asrflow.corpus.audio.converted import LISTING_NAME
from asrflow.corpus.metrics import MergeMetrics
from asrflow.data_engine.manifests import ROWS_FILE
from asrflow.io.rows import SPLITS, merged_manifest
from asrflow.store.artifact import KEY_LENGTH, Artifact, DamagedArtifact, label_of
from asrflow.store.ownership import NOT_OURS, Foreign
from asrflow.store.store import Store

_LISTS_OF_AUDIO = (".json", ".jsonl", ".csv", ".tsv", ".scp", ".txt")
_SUBFOLDER = re.compile("[0-9a-f]{2}")
_CLIP = re.compile(r"([0-9a-f]{32})\.flac")
_HALF_WRITTEN = re.compile(rf"\.{_CLIP.pattern}\.[0-9a-f]{{8}}\.partial")
_LISTED_CLIP = re.compile(rb'\["([0-9a-f]{32})"')
_MERGE = re.compile(rf"merge/[0-9a-f]{{{KEY_LENGTH}}}")


class _AudioRow(msgspec.Struct):
    audio_filepath: str


@dataclass
class References:
    """Collects what is played. A path may reach a clip through any links, in any artifacts."""

    store: Store
    clips: set[str] = field(default_factory=set)
    """By audio id."""
    _folders: dict[str, tuple[str, frozenset[str]]] = field(default_factory=dict)
    _seen: set[Path] = field(default_factory=set)

    def of_artifact(self, folder: Path) -> set[str]:
        """Add its clips, and return the labels of the artifacts that its paths lead through."""
        if folder in self._seen:
            return set()
        self._seen.add(folder)
        self.clips |= listed_clips(folder)
        manifests = [folder / ROWS_FILE, *(merged_manifest(folder, s) for s in SPLITS)]
        labels = self._of_manifests(filter(Path.is_file, manifests))
        with suppress(DamagedArtifact, msgspec.ValidationError):
            # A source that is another merge's own manifest.
            for source in MergeMetrics.of(Artifact.open(folder)).sources:
                labels |= self._follow(source.path)[1]
        return labels

    def of_users_files(self, paths: Iterable[Path]) -> set[str]:
        """The same, for all that may list audio among these files and in these folders."""
        files = (file for path in paths for file in _files_in(path))
        return self._of_manifests(file for file in files if file.suffix.lower() in _LISTS_OF_AUDIO)

    def _of_manifests(self, manifests: Iterable[Path]) -> set[str]:
        labels: set[str] = set()
        decode = msgspec.json.Decoder(_AudioRow).decode
        for manifest in manifests:
            folder = str(manifest.parent)
            with manifest.open(encoding="utf-8", errors="replace") as file:
                for line in file:
                    # The names alone serve for other formats, and for a damaged line.
                    self.clips.update(_CLIP.findall(line))
                    labels.update(_MERGE.findall(line))
                    with suppress(ValueError, RecursionError):
                        real, passed = self._follow(
                            os.path.join(folder, decode(line).audio_filepath)
                        )
                        self.clips.update(_CLIP.findall(real))
                        labels |= passed
        return labels

    def _follow(self, path: str) -> tuple[str, frozenset[str]]:
        """As `realpath`, but also with the artifacts on the way, whose links the path needs."""
        parent, name = os.path.split(path)
        if parent == path:
            return path, frozenset()
        if parent not in self._folders:
            self._folders[parent] = self._follow(parent)
        folder, passed = self._folders[parent]
        place = os.path.normpath(os.path.join(folder, name))
        if len(name) == KEY_LENGTH and Path(folder).parent == self.store.folder.resolve():
            passed |= {label_of(Path(place))}
        # A loop of links does not exist.
        if os.path.islink(place) and os.path.exists(place):
            place, beyond = self._follow(os.path.join(folder, os.readlink(place)))
            passed |= beyond
        return place, passed


def listed_clips(folder: Path) -> set[str]:
    """The audio ids of the clips that a merge had converted."""
    with suppress(FileNotFoundError), (folder / LISTING_NAME).open("rb") as file:
        return {found[1].decode() for found in map(_LISTED_CLIP.match, file) if found}
    return set()


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif not path.is_symlink():
        for folder, _, names in os.walk(path):
            yield from filter(Path.is_file, (Path(folder, name) for name in names))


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
