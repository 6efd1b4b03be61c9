"""Parquet files as Hugging Face's `datasets` writes them, with the audio's bytes or its path."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrflow.base.errors import UserError
from asrflow.corpus.readers.fields import roles_of, row_from
from asrflow.corpus.readers.packed.tars import as_tar, members_of
from asrflow.corpus.readers.paths import locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import RawRow
from asrflow.io.records import AUDIO_NAMES, keys_named

if TYPE_CHECKING:
    from pyarrow import DataType
    from pyarrow.parquet import ParquetFile

_ROWS_AT_ONCE = 1000
_CLIPS_AT_ONCE = 16
_JSON_TYPES = (str, int, float, dict, type(None))  # Dates and decimals are not.


def has_audio(path: Path) -> bool:
    with _opened(path) as file:
        return _audio_column(file) is not None


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    """A row's number, from 1, stands for its line."""
    reading.watch(path)
    name, locate = str(path), locator(reading, *path.parents[:2])
    with _opened(path) as file:
        if not (audio := _audio_column(file)):
            raise UserError(
                f"{path} has no column of audio, only {', '.join(file.schema_arrow.names)[:120]}. "
                "Name the one that holds the clips, or their paths, `audio`."
            )
        kind, clips = file.schema_arrow.field(audio).type, {}
        if _holds_clips(kind) and reading.needs_audio:
            clips = members_of(reading, as_tar(reading, path, lambda tar: _pack(file, audio, tar)))
        plain = [field.name for field in file.schema_arrow if _is_plain(field.type)]
        columns = [*plain, f"{audio}.path"] if "path" in _parts(kind) else plain
        roles = roles_of(tuple(plain), False)._replace(audio=audio)
        for number, record in enumerate(_records(file, columns, _ROWS_AT_ONCE), 1):
            record |= {k: str(v) for k, v in record.items() if not isinstance(v, _JSON_TYPES)}
            if clip := clips.get(str(number)):
                stated, record[audio] = record.get(audio), clip
                if stated and stated["path"]:
                    record["original_name"] = stated["path"]
            yield row_from(record, roles, name, number, str if clip else locate)


@contextmanager
def _opened(path: Path) -> Iterator["ParquetFile"]:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (ArrowException, UnicodeError, OSError) as error:
        if getattr(error, "errno", None):  # The disk's own error, perhaps of the cache.
            raise
        raise UserError(
            f"{path} cannot be read as Parquet ({str(error).strip()[:120]}). Download it again; "
            "in a clone of a repository, run `git lfs pull`."
        ) from error


def _records(file: "ParquetFile", columns: list[str], at_once: int) -> Iterator[dict[str, Any]]:
    for batch in file.iter_batches(at_once, columns=columns, use_threads=False):
        yield from batch.to_pylist()


def _audio_column(file: "ParquetFile") -> str | None:
    names = tuple(file.schema_arrow.names)
    embedded = tuple(field.name for field in file.schema_arrow if _holds_clips(field.type))
    with_paths = [name for name in embedded if _parts(file.schema_arrow.field(name).type)]
    preferred = (*keys_named(embedded, AUDIO_NAMES), *with_paths, *keys_named(names, AUDIO_NAMES))
    return next(iter(preferred), None)


def _parts(kind: "DataType") -> set[str]:
    return {kind.field(number).name for number in range(kind.num_fields)}


def _holds_clips(kind: "DataType") -> bool:
    parts = _parts(kind)
    if not parts:
        return "binary" in str(kind)
    return "bytes" in parts or {"array", "sampling_rate"} <= parts


def _is_plain(kind: "DataType") -> bool:
    """Lists and blobs, such as features, would swell every row of the manifest."""
    return not kind.num_fields and not _holds_clips(kind)


def _pack(file: "ParquetFile", column: str, path: Path) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, record in enumerate(_records(file, [column], _CLIPS_AT_ONCE), 1):
            if (clip := _encoded(record[column])) is not None:
                member = tarfile.TarInfo(str(number))
                member.size = len(clip)
                tar.addfile(member, io.BytesIO(clip))


def _encoded(cell: Any) -> bytes | None:
    if not isinstance(cell, dict):
        return cell
    if cell.get("bytes") or not (cell.get("array") and cell.get("sampling_rate")):
        return cell.get("bytes")
    import numpy as np
    import soundfile

    # Samples that were stored decoded. AU has no date in its header, as a float WAV has.
    samples = np.array(cell["array"], np.float32).T
    soundfile.write(sound := io.BytesIO(), samples, cell["sampling_rate"], "FLOAT", format="AU")
    return sound.getvalue()
