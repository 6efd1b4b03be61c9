"""Judging each row by itself: against its audio file, then against the training filters."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from asrflow.base.rows import SAMPLE_RATE
from asrflow.corpus.audio.converted import LINK_NAME, converted_name
from asrflow.corpus.audio.facts import FactsArray, State
from asrflow.corpus.records import Broken, Clip, Filtered, RawRow, Rejection, Utterance
from asrflow.corpus.settings import CorpusSettings
from asrflow.text.normalise import Normaliser

FAULTS: dict[int, Broken] = {
    state: Broken[state.name] for state in State if state.name in Broken.__members__
}
# A duration that is off by less was only rounded, and is not counted as corrected.
_ROUNDING_SECONDS = 0.011
_READY = int(State.READY)
_ORIGIN_FIELDS = ("original_filepath", "original_offset")
_RATE_FIELDS = ("sampling_rate", "sample_rate")
_OVERRULING_FIELDS = ("audio_filename", "offset")
_decode_rows = msgspec.json.Decoder(list[RawRow]).decode
_encode = msgspec.json.Encoder().encode


class Verdicts(msgspec.Struct):
    kept: bytes
    """Encoded `Utterance`s, which pass between processes much faster than pickled ones."""
    rejected: list[Rejection]
    corrected_durations: int


@dataclass
class Judge:
    settings: CorpusSettings
    normalise: Normaliser
    source_name: str
    is_training: bool
    temporary_prefix: str
    """Audio under this folder is converted even if it is ready, because the folder may go."""
    _corrected: int = field(default=0, init=False)

    def __call__(self, batch: tuple[bytes, FactsArray]) -> Verdicts:
        kept, rejected, self._corrected = [], [], 0
        for row, facts in zip(_decode_rows(batch[0]), batch[1].tolist(), strict=True):
            verdict = self._judge(row, *facts)
            if isinstance(verdict, Utterance):
                kept.append(verdict)
            else:
                rejected.append(Rejection.of(row, *verdict))
        return Verdicts(msgspec.msgpack.encode(kept), rejected, self._corrected)

    def _judge(
        self, row: RawRow, state: int, frames: int, rate: int, channels: int, digest: bytes
    ) -> Utterance | tuple[str, str]:
        if rate and not row.problem and (row.unsure_time or row.channel_is_label):
            row.settle(frames / rate, channels)
        if row.problem:
            return row.problem
        if state in FAULTS:
            return FAULTS[state], row.audio
        if not row.text or row.text.isspace():
            return Broken.NO_TEXT, "the text is empty"
        if row.channel is not None and not 0 <= row.channel < channels:
            return Broken.MALFORMED, f"{row.audio} has no channel {row.channel}"
        clip = Clip(row.audio, rate, 0, frames, row.channel if channels > 1 else None)
        if problem := fit_to_file(row, clip, self.settings.duration_tolerance):
            return problem
        if row.duration is not None:
            self._corrected += abs(row.duration - clip.frames / rate) > _ROUNDING_SECONDS
        if not (seconds := round(clip.frames * SAMPLE_RATE / rate) / SAMPLE_RATE):
            return Broken.EMPTY, row.audio
        text = self.normalise(row.text)
        if self.is_training and (filtered := self._filter(text, seconds)):
            return filtered

        recording = digest.hex() if clip.channel is None else f"{digest.hex()}:{clip.channel}"
        audio_id = clip_id(recording, clip, frames)
        is_temporary = row.audio.startswith(self.temporary_prefix)
        converted = state != _READY or is_temporary
        path = f"{LINK_NAME}/{converted_name(audio_id)}" if converted else row.audio
        record = {"audio_filepath": path, "duration": seconds, "text": text}
        if clip.frames < frames and not converted:
            record["offset"] = clip.start / rate
        record["source"] = self.source_name
        speaker = None
        if row.speaker is not None:
            record["speaker"], speaker = row.speaker, str(row.speaker)
        record["audio_id"] = audio_id
        if converted and not is_temporary:
            record["original_filepath"] = row.audio
            if clip.frames < frames:
                record["original_offset"] = clip.start / rate
        if row.extras:
            _add_extras(record, row.extras)
        line = _encode(record)
        return Utterance(
            row.file, row.line, line, text, speaker, seconds, audio_id, recording, clip, converted
        )

    def _filter(self, text: str, seconds: float) -> tuple[str, str] | None:
        limits, pace = self.settings, len(text) / seconds
        if not text:
            return Filtered.NO_WORDS, ""
        if seconds < limits.min_duration:
            return Filtered.TOO_SHORT, f"{seconds:.2f} s"
        if limits.max_duration and seconds > limits.max_duration:
            return Filtered.TOO_LONG, f"{seconds:.2f} s"
        if limits.max_chars_per_second and pace > limits.max_chars_per_second:
            return Filtered.TOO_FAST, f"{len(text)} characters in {seconds:.2f} s"
        if limits.min_chars_per_second and pace < limits.min_chars_per_second:
            return Filtered.TOO_SLOW, f"{len(text)} characters in {seconds:.2f} s"
        if outside := self.normalise.outside_alphabet(text):
            return Filtered.ALPHABET, outside
        return None


def fit_to_file(row: RawRow, clip: Clip, tolerance: float) -> tuple[Broken, str] | None:
    """Narrow `clip`, which is the whole file, to the row's segment, if the file holds it."""
    found = clip.frames / clip.rate
    end = found if row.duration is None else (row.offset or 0) + row.duration
    overshoots = end > found + tolerance + 1e-6
    if row.offset is None:
        return (Broken.SHORTER, f"{found:.2f} s found, {end:.2f} s stated") if overshoots else None
    if overshoots or row.offset >= found:
        return Broken.PAST_END, f"{row.offset:.2f} to {end:.2f} s stated, {found:.2f} s found"
    clip.start = round(row.offset * clip.rate)
    if end < found - _ROUNDING_SECONDS:
        clip.frames = round(end * clip.rate)
    clip.frames -= clip.start
    return None


def clip_id(recording: str, clip: Clip, frames_in_file: int) -> str:
    """The digests of the splits are made of these, so this must never change."""
    if clip.frames == frames_in_file and clip.channel is None:
        return recording
    return xxh3_128_hexdigest(f"{recording} {clip.start} {clip.frames}".encode())


def at_original(row: Utterance) -> Utterance:
    """The row, pointing at its source's audio, for the shard stage to convert."""
    if not row.converted:
        return row
    record, clip = msgspec.json.decode(row.record), row.clip
    record = {key: record[key] for key in record if key not in _ORIGIN_FIELDS}
    record |= {"audio_filepath": clip.path, "offset": clip.start / clip.rate}
    record |= {key: clip.rate for key in _RATE_FIELDS if key in record}
    if clip.channel is not None:
        record["channel_selector"] = clip.channel
    return msgspec.structs.replace(row, record=_encode(record), converted=False)


def _add_extras(record: dict[str, Any], extras: dict[str, Any]) -> None:
    """An extra field never displaces one of ours, nor tells NeMo something untrue."""
    for key, value in extras.items():
        if key in _RATE_FIELDS:
            record[key] = SAMPLE_RATE
        if key in _OVERRULING_FIELDS or record.get(key, value) != value:
            record[f"original_{key}"] = value
        else:
            record[key] = value
