"""The highest frequency that a source's audio really holds, whatever its sample rate says."""

import heapq
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from asrflow.base.errors import UserError
from asrflow.corpus.records import Utterance
from asrflow.io.rows import SAMPLE_RATE, Audio, Row

# A telephone carries 4 kHz at most, and a resampler's slope adds a little.
_NARROW_HZ = 4500
_ROWS_SAMPLED = 16
_SECONDS_SAMPLED = 3.0
_WINDOW = 512
_RANGE_DB = 60
_FREQUENCIES = np.fft.rfftfreq(_WINDOW, 1 / SAMPLE_RATE)


def bandwidth_of(audio: Audio) -> float | None:
    """In Hz, up to which the mean spectrum comes within 60 dB of its peak. None for silence."""
    frames = audio[: len(audio) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
    power = (np.abs(np.fft.rfft(frames * np.blackman(_WINDOW))) ** 2).sum(axis=0)
    peak = power[_FREQUENCIES >= 200].max()  # Hum and rumble do not count.
    return float(_FREQUENCIES[power > peak / 10 ** (_RANGE_DB / 10)][-1]) if peak else None


class BandwidthSample:
    """A few rows from all over a source, at a cost that does not grow with it."""

    def __init__(self) -> None:
        self._rows: list[Utterance] = []

    def see(self, rows: list[Utterance]) -> None:
        candidates = self._rows + rows[:: max(len(rows) // _ROWS_SAMPLED, 1)]
        self._rows = heapq.nsmallest(_ROWS_SAMPLED, candidates, key=lambda row: row.audio_id)

    def measure(self, merge_folder: Path) -> tuple[int | None, float]:
        """The median bandwidth, and the share of the rows that are narrow-band."""
        found = []
        for row in (Row.from_record(json.loads(row.record), merge_folder) for row in self._rows):
            seconds = min(row.duration, _SECONDS_SAMPLED)
            middle = row.offset + (row.duration - seconds) / 2
            # With corpus.check=header a file may be damaged; what reads all of it will say so.
            with suppress(UserError):
                audio = replace(row, offset=middle, duration=seconds).load_audio()
                if row.text and (hertz := bandwidth_of(audio)):
                    found.append(hertz)
        median = round(sorted(found)[len(found) // 2]) if found else None
        return median, sum(hertz <= _NARROW_HZ for hertz in found) / max(len(found), 1)
