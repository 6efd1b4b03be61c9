"""Writing the shards: audio goes from its source into a tar file, with no file in between."""

import io
import json
import os
import tarfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import yaml

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.parallel import batched, parallel_map
from asrflow.corpus.audio.convert import require_space, write_flac
from asrflow.corpus.metrics import ShardMetrics
from asrflow.corpus.shards.read import INDEX, INDEX_NAME, tar_name
from asrflow.io.audio.file import AudioError
from asrflow.io.rows import SAMPLE_RATE, Row

_ROWS_PER_TASK = 16
_Encoded = tuple[int, dict[str, Any], bytes]


def write_shards(
    manifest: Path, seconds: float, folder: Path, rows_per_shard: int, workers: int
) -> ShardMetrics:
    with manifest.open("rb") as file:
        starts = np.cumsum(np.fromiter(chain([0], map(len, file)), np.int64))
    rows = len(starts) - 1
    require_space(folder, rows, seconds)
    # Stock NeMo reads a shard from end to end, so each must be a fair sample of all sources.
    # RandomState's stream is frozen across NumPy releases.
    order = np.random.RandomState(0).permutation(rows)
    shards = np.array_split(order, -(-rows // rows_per_shard))
    index = np.zeros(rows, INDEX)
    (folder / "sharded_manifests").mkdir()
    with (
        closing(_encoded(manifest, starts, order, workers)) as encoded,  # type: ignore[type-var]
        (folder / "tarred_audio_manifest.json").open("wb") as whole,
    ):
        for shard, members in enumerate(shards):
            _write_shard(folder, shard, islice(encoded, len(members)), index, whole)
    np.save(folder / INDEX_NAME, index)
    every = f"_OP_0..{len(shards) - 1}_CL_"
    metadata = {
        "is_tarred": True,
        "tarred_audio_filepaths": tar_name(every),
        "manifest_filepath": f"sharded_manifests/manifest_{every}.json",
        "sample_rate": SAMPLE_RATE,
    }
    (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    size = sum((folder / tar_name(shard)).stat().st_size for shard in range(len(shards)))
    return ShardMetrics(len(shards), rows, seconds / 3600, size)


def _write_shard(
    folder: Path, shard: int, clips: Iterator[_Encoded], index: np.ndarray, whole: BinaryIO
) -> None:
    lines = []
    with tarfile.open(folder / tar_name(shard), "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, fields, flac in clips:
            member = tarfile.TarInfo(f"{number:09d}.flac")
            member.size = len(flac)
            index[number] = shard, tar.offset + tarfile.BLOCKSIZE, len(flac)
            tar.addfile(member, io.BytesIO(flac))
            record = {"audio_filepath": member.name, **fields, "shard_id": shard}
            lines.append(json.dumps(record, ensure_ascii=False).encode() + b"\n")
    (folder / "sharded_manifests" / f"manifest_{shard}.json").write_bytes(b"".join(lines))
    whole.writelines(lines)


def _encoded(
    manifest: Path, starts: np.ndarray, order: np.ndarray, workers: int
) -> Iterator[_Encoded]:
    def encode(numbers: list[int]) -> list[_Encoded]:
        with manifest.open("rb", buffering=0) as file:
            lines = [os.pread(file.fileno(), starts[n + 1] - starts[n], starts[n]) for n in numbers]
        rows = [Row.from_record(json.loads(line), manifest.parent) for line in lines]
        return [
            (number, {"duration": row.duration, "text": row.text}, _flac(row))
            for number, row in zip(numbers, rows, strict=True)
        ]

    with progress("writing shards", len(order)) as bar:
        for clips in parallel_map(encode, batched(map(int, order), _ROWS_PER_TASK), workers):
            bar.advance(len(clips))
            yield from clips


def _flac(row: Row) -> bytes:
    flac = io.BytesIO()
    try:
        write_flac(flac, row.audio_filepath, row.offset, row.duration, row.channel)
    except AudioError as error:
        raise UserError(
            f"{row.audio_filepath} cannot go into a shard: it {error.fault}. Run the command again "
            "with corpus.check=full, which leaves such files out."
        ) from error
    return flac.getvalue()
