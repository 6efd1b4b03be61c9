"""Tar shards of the training audio, in NeMo's layout, with an index for reading any one row."""

import io
import json
import os
import tarfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import yaml

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.parallel import batched, parallel_map
from asrflow.corpus.audio.converted import require_space, write_flac
from asrflow.corpus.metrics import ShardMetrics
from asrflow.io.audio.file import AudioError
from asrflow.io.buckets import ask
from asrflow.io.rows import SAMPLE_RATE, Audio, Row

_INDEX_NAME, _URL_NAME = "index.npy", "url.txt"
_INDEX = np.dtype([("shard", "<u4"), ("offset", "<u8"), ("size", "<u8")])
_ROWS_PER_TASK = 16
_Encoded = tuple[dict[str, Any], bytes]
"""The fields that a shard lists for a row, and its FLAC."""


def _tar_name(shard: int | str) -> str:
    return f"audio_{shard}.tar"


class ShardReader:
    """Holds no open file, so it can be pickled, forked and used from threads."""

    def __init__(self, folder: Path) -> None:
        self._folder = Path(folder).absolute()
        self._index: np.ndarray = np.load(self._folder / _INDEX_NAME)
        self._url = url.read_text() if (url := self._folder / _URL_NAME).exists() else None

    def load_audio(self, row_index: int) -> Audio:
        """The samples of a row of the merged train manifest, counted from 0."""
        shard, offset, size = self._index[row_index].tolist()
        path = f"{self._url or self._folder}/{_tar_name(shard)}"
        try:
            if self._url:
                flac = ask(
                    path, lambda store, tar: store.cat_file(tar, start=offset, end=offset + size)
                )
            else:
                with open(path, "rb", buffering=0) as file:
                    flac = os.pread(file.fileno(), size, offset)
            return soundfile.read(io.BytesIO(flac), dtype="float32")[0]
        except (OSError, soundfile.LibsndfileError) as error:
            raise UserError(
                f"{path} cannot be read at byte {offset:,} ({error}). "
                f"Delete {self._folder} to have the shards rebuilt."
            ) from error


def write_shards(
    manifest: Path, seconds: float, folder: Path, rows_per_shard: int, workers: int, url: str | None
) -> ShardMetrics:
    """Audio goes straight into a tar file. With a `url`, each moves there once it is whole."""
    with manifest.open("rb") as file:
        starts = np.cumsum(np.fromiter(chain([0], map(len, file)), np.int64))
    rows = len(starts) - 1
    require_space(folder, rows, seconds * min(1, rows_per_shard / rows) if url else seconds)
    # Stock NeMo reads a shard from end to end, so each must be a fair sample of all sources.
    # RandomState's stream is frozen across NumPy releases.
    order = np.random.RandomState(0).permutation(rows)
    shards = np.array_split(order, -(-rows // rows_per_shard))
    index = np.zeros(rows, _INDEX)
    (folder / "sharded_manifests").mkdir()
    size = 0
    with (
        closing(_encoded(manifest, starts, order, workers)) as encoded,  # type: ignore[type-var]
        (folder / "tarred_audio_manifest.json").open("wb") as whole,
    ):
        for shard, members in enumerate(shards):
            lines = []
            with tarfile.open(folder / _tar_name(shard), "w", format=tarfile.USTAR_FORMAT) as tar:
                for number, (fields, flac) in zip(members, encoded, strict=False):
                    member = tarfile.TarInfo(f"{number:09d}.flac")
                    member.size = len(flac)
                    index[number] = shard, tar.offset + tarfile.BLOCKSIZE, len(flac)
                    tar.addfile(member, io.BytesIO(flac))
                    record = {"audio_filepath": member.name, **fields, "shard_id": shard}
                    lines.append(json.dumps(record, ensure_ascii=False).encode() + b"\n")
            (folder / "sharded_manifests" / f"manifest_{shard}.json").write_bytes(b"".join(lines))
            whole.writelines(lines)
            size += (written := folder / _tar_name(shard)).stat().st_size
            if url:
                _move(written, url)
    if url:
        (folder / _URL_NAME).write_text(url)
    np.save(folder / _INDEX_NAME, index)
    every = f"_OP_0..{len(shards) - 1}_CL_"
    metadata = {
        "is_tarred": True,
        "tarred_audio_filepaths": f"{url}/" * bool(url) + _tar_name(every),
        "manifest_filepath": f"sharded_manifests/manifest_{every}.json",
        "sample_rate": SAMPLE_RATE,
    }
    (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return ShardMetrics(len(shards), rows, seconds / 3600, size)


def _move(file: Path, url: str) -> None:
    try:
        ask(f"{url}/{file.name}", lambda store, path: store.put_file(str(file), path))
    except FileNotFoundError:
        raise UserError(
            f"the bucket of {url} does not exist. Make it, or change shard.url."
        ) from None
    file.unlink()


def _encoded(
    manifest: Path, starts: np.ndarray, order: np.ndarray, workers: int
) -> Iterator[_Encoded]:
    def encode(numbers: list[int]) -> list[_Encoded]:
        with manifest.open("rb", buffering=0) as file:
            lines = [os.pread(file.fileno(), starts[n + 1] - starts[n], starts[n]) for n in numbers]
        return [_encode(Row.from_record(json.loads(line), manifest.parent)) for line in lines]

    with progress("writing shards", len(order)) as bar:
        for clips in parallel_map(encode, batched(map(int, order), _ROWS_PER_TASK), workers):
            bar.advance(len(clips))
            yield from clips


def _encode(row: Row) -> _Encoded:
    flac = io.BytesIO()
    try:
        write_flac(flac, row.audio_filepath, row.offset, row.duration, row.channel)
    except AudioError as error:
        raise UserError(
            f"{row.audio_filepath} cannot go into a shard: it {error.fault}. Run the command again "
            "with corpus.check=full, which leaves such files out."
        ) from error
    return {"duration": row.duration, "text": row.text}, flac.getvalue()
