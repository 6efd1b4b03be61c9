"""Lhotse cuts, Shar sets, and the pairs of recordings and supervisions that its recipes write.

Plain cuts are read here, since Lhotse's own readers give no line numbers, stop at the first bad
row and import torch. Lhotse itself renders the cuts that are mixed or transformed.
"""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.corpus.readers.fields import broken, set_segment, unread
from asrflow.corpus.readers.packed.tars import shar_recordings
from asrflow.corpus.readers.paths import Locate, locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, RawRow
from asrflow.io.records import BadRecord
from asrflow.io.textfile import excerpt

Fields = dict[str, Any]


def is_lhotse(record: Fields) -> bool:
    is_cut = "supervisions" in record or str(record.get("type")).endswith("Cut")
    is_supervision = {"recording_id", "start"} <= record.keys() and "audio_filepath" not in record
    return is_cut or is_supervision or {"sources", "num_samples"} <= record.keys()


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    reading.watch(path)
    for file in sorted(path.glob("cuts.[0-9]*.jsonl*")) if path.is_dir() else [path]:
        yield from _read_file(reading, file)


def _read_file(reading: Reading, path: Path) -> Iterator[RawRow]:
    # Recipes write paths relative to their own folder, which holds data/manifests.
    file, locate = str(path), locator(reading, *path.parents[:3])
    recordings: dict[str, Fields] | None = None
    in_shar = shar_recordings(reading, path)
    for line, record in reading.json_records(path):
        if isinstance(record, BadRecord):
            yield unread(file, line, record)
            continue
        if "sources" in record:
            raise UserError(
                f"{path} lists recordings, with no text. Name its supervisions or cuts."
            )
        try:
            if "recording_id" in record:
                recordings = _recordings(reading, path) if recordings is None else recordings
                rows = [_row(record, recordings.get(record["recording_id"]), 0, locate)]
            elif (source := next(_sources_in(record.get("recording")), {})).get("type") == "shar":
                source |= {"type": "file", "source": record["id"]}
                rows = _rows_of_cut(reading, record, in_shar)
            else:
                rows = _rows_of_cut(reading, record, locate)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            rows = [broken("", 0, Broken.MALFORMED, f"not as Lhotse writes it: {error!r:.80}")]
        for row in rows or [broken("", 0, Broken.NO_TEXT, "the cut has no supervisions")]:
            row.file, row.line = file, line
            yield row


def _recordings(reading: Reading, supervisions: Path) -> dict[str, Fields]:
    path = supervisions.with_name(supervisions.name.replace("supervisions", "recordings"))
    if path == supervisions or not path.exists():
        raise UserError(
            f"{supervisions} lists supervisions, and their recordings were not found. Put them "
            "beside it, under the same name with `recordings` for `supervisions`."
        )
    return {
        record["id"]: {key: record[key] for key in ("sources", "transforms") if key in record}
        for _, record in reading.json_records(path)
        if isinstance(record, dict) and "id" in record
    }


def _rows_of_cut(reading: Reading, cut: Fields, locate: Locate) -> list[RawRow]:
    if "tracks" in cut or _is_transformed(cut.get("recording") or {}):
        return _rendered(reading, cut, locate)
    own = ({"channel": cut.get("channel")} | said for said in cut.get("supervisions", ()))
    return [_row(said, cut.get("recording"), cut["start"], locate) for said in own]


def _is_transformed(recording: Fields) -> bool:
    return any(step["name"] != "Resample" for step in recording.get("transforms") or ())


def _row(supervision: Fields, recording: Fields | None, start: float, locate: Locate) -> RawRow:
    row = _spoken(supervision, start)
    if recording is None:
        row.problem = Broken.NO_AUDIO, "it has no recording"
        return row
    channel = supervision.get("channel") or 0
    channels = channel if isinstance(channel, list) else [channel]
    source = {c: source for source in recording["sources"] for c in source["channels"]}[channels[0]]
    if len(channels) == 1:
        row.channel = source["channels"].index(channels[0])
    if row.problem and row.problem[0] != Broken.NO_TEXT:
        return row
    if source["type"] == "command":
        row.problem = Broken.COMMAND, str(source["source"])
    elif source["type"] != "file" or _is_transformed(recording):
        row.problem = Broken.UNSUPPORTED, f"transformed, or of type {source['type']!r:.20}"
    else:
        row.audio = locate(source["source"])
    return row


def _spoken(supervision: Fields, start: float) -> RawRow:
    text, speaker = supervision.get("text"), supervision.get("speaker")
    row = RawRow("", 0, text=text if isinstance(text, str) else "")
    if not isinstance(text, str):
        row.problem = Broken.NO_TEXT, "the supervision has no text"
    row.speaker = None if speaker is None else str(speaker)
    known = {key: supervision[key] for key in ("id", "language", "gender") if key in supervision}
    row.extras = known | (supervision.get("custom") or {})
    offset = round(float(start) + float(supervision["start"]), 8)
    set_segment(row, offset, offset + float(supervision["duration"]))
    return row


def _rendered(reading: Reading, fields: Fields, locate: Locate) -> list[RawRow]:
    if not reading.needs_audio:
        cuts = [track["cut"] for track in fields.get("tracks", ())] or [fields]
        return [_spoken(said, 0) for cut in cuts for said in cut.get("supervisions", ())]
    stamps = []
    for source in _sources_in(fields):
        if source["type"] != "file":  # Lhotse would run a command, or fetch a URL.
            return [broken("", 0, Broken.UNSUPPORTED, f"it mixes a {source['type']!r:.20} source")]
        source["source"] = locate(source["source"])
        stamps.append(reading.watch(source["source"]))
    import soundfile
    from lhotse.cut.set import deserialize_cut

    def write(path: Path) -> None:
        samples = cut.load_audio().mean(axis=0)
        soundfile.write(path, samples, cut.sampling_rate, "FLOAT", format="WAV")

    try:
        cut = deserialize_cut(copy.deepcopy(fields))
        output = reading.make([fields, stamps], write)
    except Exception as error:  # Lhotse checks with bare asserts and raises many kinds.
        reading.expire()
        return [broken("", 0, Broken.UNSUPPORTED, f"Lhotse cannot load it: {excerpt(str(error))}")]
    rows = [_spoken(supervision.to_dict(), 0) for supervision in cut.supervisions]
    for row in rows:
        row.audio = str(output)
    return rows


def _sources_in(value: Any) -> Iterator[Fields]:
    """Every audio source, at any depth: tracks and transforms hold recordings of their own."""
    if isinstance(value, dict):
        if {"type", "source"} <= value.keys():
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _sources_in(item)
