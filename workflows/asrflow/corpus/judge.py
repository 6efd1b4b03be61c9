"""Judging each row by itself: against its audio file, then against the training filters."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec

from asrflow.corpus.audio.converted import LINK_NAME, converted_name, reading_checked
from asrflow.corpus.audio.facts import Facts, FactsArray, State
from asrflow.corpus.audio.levels import is_clip_silent
from asrflow.corpus.clips import ROUNDING_SECONDS, clip_of, identify
from asrflow.corpus.records import Broken, Clip, Filtered, Objection, RawRow, Rejection, Utterance
from asrflow.corpus.scan import Scan
from asrflow.corpus.settings import CorpusSettings
from asrflow.io.audio.file import AudioError
from asrflow.io.audio.formats import SAMPLE_RATE
from asrflow.io.audio.opening import open_audio
from asrflow.text.normalise import Normaliser

_KALDI_OVERSHOOT_SECONDS = 0.5  # Up to this, Kaldi cuts a segment at the end of its file.
_READY = int(State.READY)
_LINKED_CLIP = re.compile(rf"/{LINK_NAME}/[0-9a-f]{{2}}/[0-9a-f]{{32}}\.flac$")
_ORIGIN_FIELDS = ("original_filepath", "original_offset", "original_channel")
_RATE_FIELDS = ("sampling_rate", "sample_rate")
_OVERRULING_FIELDS = ("audio_filename", "offset")
_decode_rows = msgspec.json.Decoder(list[RawRow]).decode
_encode = msgspec.json.Encoder().encode


class Verdicts(msgspec.Struct):
    kept: bytes
    """Encoded `Utterance`s, which pass between processes much faster than pickled ones."""
    rejected: list[Rejection]
    corrected_durations: int
    cancelled_mixes: int
    tags: Counter[str]


@dataclass
class Judge:
    settings: CorpusSettings
    normalise: Normaliser
    scan: Scan
    temporary_prefix: str
    """Audio under this folder is converted even if it is ready, because the folder may go."""

    def __post_init__(self) -> None:
        self._is_training = self.scan.split == "train"
        kaldi = _KALDI_OVERSHOOT_SECONDS if self.scan.layout.format == "kaldi" else 0
        self._tolerance = max(self.settings.duration_tolerance, kaldi)

    def __call__(self, batch: tuple[bytes, FactsArray]) -> Verdicts:
        rows, facts = _decode_rows(batch[0]), list(map(Facts._make, batch[1].tolist()))
        self._corrected = self._cancelled = 0
        self._tags: Counter[str] = Counter()
        verdicts = list(map(self._judge, rows, facts))
        objections = self._silent(verdicts, facts)
        kept, rejected = [], []
        for place, verdict in enumerate(verdicts):
            if isinstance(verdict := objections.get(place, verdict), Utterance):
                kept.append(verdict)
            else:
                rejected.append(Rejection.of(rows[place], *verdict))
        encoded = msgspec.msgpack.encode(kept)
        return Verdicts(encoded, rejected, self._corrected, self._cancelled, self._tags)

    def _judge(self, row: RawRow, facts: Facts) -> Utterance | Objection:
        if not isinstance(clip := clip_of(row, facts, self._tolerance), Clip):
            return clip
        # In dev and test such a row stands for no speech, and any output is an insertion.
        if self._is_training and (not row.text or row.text.isspace()):
            return Broken.NO_TEXT, "the text is empty"
        rate, is_segment = clip.rate, clip.frames < facts.frames
        if row.duration is not None and abs(row.duration - clip.frames / rate) > ROUNDING_SECONDS:
            self._corrected += 1
        if not (seconds := round(clip.frames * SAMPLE_RATE / rate) / SAMPLE_RATE):
            return Broken.EMPTY, row.audio
        text = self.normalise(row.text, self._tags)
        if self._is_training and (filtered := self._filter(text, seconds)):
            return filtered
        if row.channel is None and clip.channel is not None:
            self._cancelled += 1

        audio_id, recording = identify(clip, facts)
        is_temporary = row.audio.startswith(self.temporary_prefix)
        converted = facts.state != _READY or is_temporary
        path = f"{LINK_NAME}/{converted_name(audio_id)}" if converted else row.audio
        if not converted and path[-38:-37] == "/" and _LINKED_CLIP.search(path):
            path = os.path.realpath(path)  # An earlier merge's clip, by a name that will move.
        record = {"audio_filepath": path, "duration": seconds, "text": text}
        if is_segment and not converted:
            record["offset"] = clip.start / rate
        record["source"] = self.scan.name
        speaker = None
        if row.speaker is not None:
            record["speaker"], speaker = row.speaker, str(row.speaker)
        record["audio_id"] = audio_id
        if converted and not is_temporary:
            record["original_filepath"] = row.audio
            if is_segment:
                record["original_offset"] = clip.start / rate
            if row.channel is not None and clip.channel is not None:
                record["original_channel"] = clip.channel
        if row.extras:
            _add_extras(record, row.extras)
        return Utterance(
            row.file,
            row.line,
            _encode(record),
            text,
            speaker,
            seconds,
            audio_id,
            recording,
            clip,
            converted,
            facts.can_seek or not is_segment,
            _teacher_of(record) if "model_labelled" in record else None,
        )

    def _silent(
        self, verdicts: list[Utterance | Objection], facts: list[Facts]
    ) -> dict[int, Objection]:
        """By place, the rows that have words and no sound. Only parts of files need reading."""
        objections: dict[int, Objection] = {}
        parts, reads_all = [], self.settings.check == "full"
        for place, row in enumerate(verdicts):
            if not isinstance(row, Utterance) or not row.text:
                continue
            if row.audio_id == row.recording or (facts[place].is_silent and not row.converted):
                if facts[place].is_silent:
                    objections[place] = Broken.SILENT, row.clip.path
            elif reads_all or row.converted:
                parts.append((row.clip.path, row.clip.start, place, row.clip))
        for path, of_file in groupby(sorted(parts), lambda part: part[0]):
            for_file = [(place, clip) for _, _, place, clip in of_file]
            try:
                with reading_checked(path), open_audio(path) as audio:
                    for place, clip in for_file:
                        if is_clip_silent(audio, clip.start, clip.frames, clip.channel):
                            objections[place] = Broken.SILENT, path
            except AudioError as error:
                objections |= {place: (Broken[error.fault.name], path) for place, _ in for_file}
        return objections

    def _filter(self, text: str, seconds: float) -> Objection | None:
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


def at_original(row: Utterance) -> Utterance:
    """The row, pointing at its source's audio, for the shard stage to convert.

    That stage takes rows in random order, which would decode a file that cannot seek again for
    each of its segments. Those are converted by the merge.
    """
    if not (row.converted and row.can_seek):
        return row
    record, clip = msgspec.json.decode(row.record), row.clip
    record = {key: record[key] for key in record if key not in _ORIGIN_FIELDS}
    record |= {"audio_filepath": clip.path, "offset": clip.start / clip.rate}
    record |= {key: clip.rate for key in _RATE_FIELDS if key in record}
    if clip.channel is not None:
        record["channel_selector"] = clip.channel
    return msgspec.structs.replace(row, record=_encode(record), converted=False)


def _teacher_of(record: dict[str, Any]) -> str | None:
    """A table has the mark as text, and perhaps as 1."""
    is_marked = str(record["model_labelled"]).lower() in ("true", "1", "1.0", "yes")
    return str(record.get("teacher") or "an unnamed model") if is_marked else None


def _add_extras(record: dict[str, Any], extras: dict[str, Any]) -> None:
    """An extra field never displaces one of ours, nor tells NeMo something untrue."""
    for key, value in extras.items():
        if key in _RATE_FIELDS:
            record[key] = SAMPLE_RATE
        if key in _OVERRULING_FIELDS or record.get(key, value) != value:
            record[f"original_{key}"] = value
        else:
            record[key] = value
