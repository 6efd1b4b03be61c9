"""From listed recordings to checked audio with its text, and the digest that keys it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrflow.base.files import digest_json
from asrflow.corpus.audio.facts import Facts, stamps_of
from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.clips import ROUNDING_SECONDS, clip_of, identify
from asrflow.corpus.readers.listing import ListedRecording
from asrflow.corpus.records import Broken, Clip, Objection, RawRow
from asrflow.corpus.scan import check_files
from asrflow.corpus.settings import CorpusSettings
from asrflow.data_engine.records import InputAudio
from asrflow.io.audio.extent import Extent
from asrflow.io.records import AUDIO_NAMES, TEXT_NAMES, keys_named
from asrflow.io.records.channels import CHANNEL_NAMES
from asrflow.io.records.times import time_keys

# What a merge or an earlier stage says of a row, which need not hold for the rows made from it.
_STALE_FIELDS = (
    *("audio_id", "original_filepath", "original_offset", "original_channel"),
    *("sample_rate", "sampling_rate", "score", "reason", "detail", "pred_text"),
)

FindText = Callable[[ListedRecording], str | Objection]


def check_inputs(
    listed: Sequence[ListedRecording], find_text: FindText, corpus: CorpusSettings, cache_dir: Path
) -> list[InputAudio]:
    """By merge's rules, so that merge takes the rows that are made."""
    files = [os.path.abspath(each.recording.path) for each in listed]
    originals = [_original(each.fields) for each in listed]
    # First, so that a change at any later time shows.
    stamps = stamps_of(files).tolist()
    paths = [*files, *(each.path for each in originals if each)]
    facts = list(check_files(paths, cache_dir, corpus.worker_count))
    of_originals, inputs = iter(facts[len(files) :]), []
    for each, stamp, known, original in zip(listed, stamps, facts, originals, strict=False):
        audio = _checked(each, known, find_text, corpus.duration_tolerance)
        audio = replace(audio, stamp=stamp, digest=known.digest.hex())
        if original:
            audio = _in_original(audio, original, next(of_originals), each.fields["audio_id"])
        inputs.append(audio)
    return inputs


def digest_inputs(inputs: Sequence[InputAudio], number_before: int) -> str:
    def digest(audio: InputAudio) -> str:
        place = audio.recording.path, audio.recording.offset, audio.recording.channel
        return digest_json([place, audio.audio_id, audio.text, audio.fields, audio.problem])

    return digest_json([number_before, *map(digest, inputs)])


def _checked(
    listed: ListedRecording, facts: Facts, find_text: FindText, tolerance: float
) -> InputAudio:
    if listed.problem:
        return InputAudio(listed.recording, problem=listed.problem)
    place = replace(listed.recording, path=os.path.abspath(listed.recording.path))
    row = RawRow("", 0, place.path, "", place.duration, place.offset, channel=place.channel)
    if not isinstance(clip := clip_of(row, facts, tolerance), Clip):
        return InputAudio(place, problem=clip)
    audio_id = identify(clip, facts)[0]
    audio = InputAudio(place, _extras(listed.fields), None, clip.frames / clip.rate, audio_id)
    text = find_text(listed) if clip.frames else (Broken.EMPTY, place.path)
    return replace(audio, text=text) if isinstance(text, str) else replace(audio, problem=text)


def _original(merged: dict[str, Any]) -> Recording | None:
    path, offset, channel = (merged.get(f"original_{n}") for n in ("filepath", "offset", "channel"))
    is_valid = "audio_id" in merged and isinstance(offset or 0, int | float)
    return Recording(path, offset, None, channel) if is_valid and isinstance(path, str) else None


def _in_original(copy: InputAudio, original: Recording, facts: Facts, merged_id: str) -> InputAudio:
    """Rows name the user's file in place of a merge's copy, as long as it holds that audio."""
    duration = None if original.offset is None else copy.seconds
    row = RawRow("", 0, original.path, "", duration, original.offset, channel=original.channel)
    if not copy.audio_id or not isinstance(clip := clip_of(row, facts, ROUNDING_SECONDS), Clip):
        return copy
    # Rounding may give a segment another id, and so does a merge that checked only headers.
    is_older = Extent.of(original.path).changed <= Extent.of(copy.recording.path).changed
    if not is_older and identify(clip, facts)[0] != merged_id:
        return copy
    return replace(
        copy, recording=original, converted=copy.recording, original_digest=facts.digest.hex()
    )


def _extras(fields: dict[str, Any]) -> dict[str, Any]:
    keys = tuple(fields)
    own = {*keys_named(keys, (*AUDIO_NAMES, *TEXT_NAMES, *CHANNEL_NAMES)), *time_keys(keys)[:3]}
    return {key: fields[key] for key in keys if key not in own and key not in _STALE_FIELDS}
