"""Judging each row by itself: against its audio file, then against the training filters."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from asrflow.base.manifest import SAMPLE_RATE
from asrflow.corpus.audio.converted import LINK_NAME, converted_name
from asrflow.corpus.audio.facts import FactsArray, State
from asrflow.corpus.records import Broken, Clip, Filtered, RawRow, Rejection, Utterance
from asrflow.corpus.settings import CorpusSettings
from asrflow.text.normalise import Normaliser

_FAULTS: dict[int, Broken] = {
    state: Broken[state.name] for state in State if state.name in Broken.__members__
}
# A duration that is off by less was only rounded, and is not counted as corrected.
_ROUNDING_SECONDS = 0.011
_RATE_FIELDS = ("sampling_rate", "sample_rate")
_decode_rows = msgspec.json.Decoder(list[RawRow]).decode
_encode = msgspec.json.Encoder().encode


class Verdicts(msgspec.Struct):
    kept: list[Utterance]
    rejected: list[Rejection]
    corrected_durations: int


@dataclass
class Judge:
    settings: CorpusSettings
    normalise: Normaliser
    source_name: str
    is_training: bool
    converts: bool
    """False leaves every row at its original file, for the shard stage to convert."""
    temporary_prefix: str
    """Audio under this folder is converted even if it is ready, because the folder may go."""
    _corrected: int = field(default=0, init=False)

    def __call__(self, batch: tuple[bytes, FactsArray]) -> bytes:
        """Encoded `Verdicts`, which pass between processes much faster than pickles."""
        kept, rejected, self._corrected = [], [], 0
        for row, facts in zip(_decode_rows(batch[0]), batch[1].tolist(), strict=True):
            verdict = self._judge(row, *facts)
            if isinstance(verdict, Utterance):
                kept.append(verdict)
            else:
                rejected.append(Rejection.of(row, *verdict))
        return _encode(Verdicts(kept, rejected, self._corrected))

    def _judge(
        self, row: RawRow, state: int, frames: int, rate: int, channels: int, digest: bytes
    ) -> Utterance | tuple[str, str]:
        if row.problem:
            return row.problem
        if state in _FAULTS:
            return _FAULTS[state], row.audio
        if not row.text or row.text.isspace():
            return Broken.NO_TEXT, "the text is empty"
        if row.channel is not None and not 0 <= row.channel < channels:
            return Broken.MALFORMED, f"{row.audio} has no channel {row.channel}"
        clip = Clip(row.audio, rate, 0, frames, row.channel if channels > 1 else None)
        if problem := self._fit_to_file(row, clip):
            return problem
        if not (seconds := round(clip.frames * SAMPLE_RATE / rate) / SAMPLE_RATE):
            return Broken.EMPTY, row.audio
        text = self.normalise(row.text)
        if self.is_training and (filtered := self._filter(text, seconds)):
            return filtered

        recording = digest.hex() if clip.channel is None else f"{digest.hex()}:{clip.channel}"
        audio_id, is_segment = recording, clip.frames < frames
        if is_segment or clip.channel is not None:
            audio_id = xxh3_128_hexdigest(f"{recording} {clip.start} {clip.frames}".encode())
        converted = self.converts and (
            state != State.READY or row.audio.startswith(self.temporary_prefix)
        )
        path = f"{LINK_NAME}/{converted_name(audio_id)}" if converted else row.audio
        record = {"audio_filepath": path, "duration": seconds, "text": text}
        if not converted:
            if is_segment:
                record["offset"] = clip.start / rate
            if clip.channel is not None:
                record["channel_selector"] = clip.channel
        record["source"] = self.source_name
        speaker = None
        if row.speaker is not None:
            record["speaker"], speaker = row.speaker, str(row.speaker)
        record["audio_id"] = audio_id
        if row.extras:
            _add_extras(record, row.extras, SAMPLE_RATE if converted else rate)
        line = _encode(record).decode()
        return Utterance(
            row.file, row.line, line, text, speaker, seconds, audio_id, recording, clip, converted
        )

    def _fit_to_file(self, row: RawRow, clip: Clip) -> tuple[str, str] | None:
        """Narrow `clip`, which is the whole file, to the row's segment, if the file holds it."""
        found, tolerance = clip.frames / clip.rate, self.settings.duration_tolerance + 1e-6
        if row.offset is None:
            if row.duration is None:
                return None
            if row.duration > found + tolerance:
                return Broken.SHORTER, f"{found:.2f} s found, {row.duration:.2f} s stated"
            self._corrected += abs(row.duration - found) > _ROUNDING_SECONDS
            return None
        end = found if row.duration is None else row.offset + row.duration
        if end > found + tolerance or row.offset >= found:
            return Broken.PAST_END, f"{row.offset:.2f} to {end:.2f} s stated, {found:.2f} s found"
        self._corrected += end - found > _ROUNDING_SECONDS
        clip.start = round(row.offset * clip.rate)
        if end < found - _ROUNDING_SECONDS:
            clip.frames = round(end * clip.rate)
        clip.frames -= clip.start
        return None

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


def _add_extras(record: dict[str, Any], extras: dict[str, Any], rate: int) -> None:
    """An extra field never displaces one of ours, nor tells NeMo something untrue."""
    for key, value in extras.items():
        if key in _RATE_FIELDS and value != rate:
            record[key] = rate
        if key == "audio_filename" or (key in record and record[key] != value):
            record[f"original_{key}"] = value
        else:
            record[key] = value
