"""Audio in tar files, which is read where it lies, as `file.tar:offset`."""

import re
import tarfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from asrflow.base.files import digest_file
from asrflow.corpus.readers.paths import Locate
from asrflow.corpus.readers.reading import Reading

# NeMo stores a recording once, and numbers the name in each further row of it.
_FURTHER_ROW = re.compile(r"-sub\d+(?=(?:\.\w+)?$)")
_NO_AUDIO_IN_SHAR = (".json", ".nodata", ".nometa")


def members_of(reading: Reading, tar: Path) -> dict[str, str]:
    """Their audio paths, by name. Those past a damaged place are missing."""
    members = {}
    if reading.finds(tar) and reading.needs_audio:
        with suppress(OSError, tarfile.TarError), tarfile.open(tar, "r:") as file:
            for member in filter(tarfile.TarInfo.isfile, file):
                members[member.name.removeprefix("./")] = f"{tar}:{member.offset_data}"
    return members


def as_tar(reading: Reading, path: Path, write: Callable[[Path], object]) -> Path:
    """The tar file in the cache that `write` makes of a file whose audio is compressed."""
    if path not in reading.unpacked:
        reading.watch(path)
        recipe = ["unpacked", digest_file(path)]
        reading.unpacked[path] = reading.make(recipe, write, ".tar")
    return reading.unpacked[path]


def nemo_shards(reading: Reading, manifest: Path, loose: Locate) -> Callable[[int], Locate]:
    """For a row's `shard_id`, where its audio is. A set that was unpacked is used as it is."""
    folder = manifest.parents[manifest.parent.name == "sharded_manifests"]

    @cache
    def of_shard(shard: int) -> Locate:
        tar = (reading.source.audio_root or folder) / f"audio_{shard}.tar"
        if not reading.finds(tar):
            return loose
        members = members_of(reading, tar)

        def locate(name: str) -> str:
            if Path(unpacked := loose(name)).is_file():
                return unpacked
            return members.get(name) or members.get(_FURTHER_ROW.sub("", name), f"{tar}/{name}")

        return locate

    return of_shard


def shar_recordings(reading: Reading, cuts: Path) -> Locate:
    """For the id of a cut in `cuts.000000.jsonl.gz`, its audio in `recording.000000.tar`."""
    name = re.sub(r"cuts(.*)\.jsonl.*", r"recording\1.tar", cuts.name)
    tar = (reading.source.audio_root or cuts.parent) / name

    @cache
    def by_id() -> dict[str, str]:
        return {
            name.rpartition(".")[0]: audio
            for name, audio in members_of(reading, tar).items()
            if not name.endswith(_NO_AUDIO_IN_SHAR)
        }

    return lambda cut: by_id().get(cut, f"{tar}/{cut}")


def is_shar(folder: Path) -> bool:
    return all(any(folder.glob(name)) for name in ("cuts.[0-9]*.jsonl*", "recording.[0-9]*.tar"))
