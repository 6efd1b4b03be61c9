"""The worker of `align`."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from asrflow.acoustic.long_audio.clips import LEVELS_A_SECOND, CutRecording, in_batches
from asrflow.acoustic.long_audio.pauses import find_pauses
from asrflow.data_engine.align.rows import Pause, cut_rows
from asrflow.data_engine.align.timing import Frames, time_words
from asrflow.data_engine.forced import Costs, count_tokens, fit
from asrflow.data_engine.matcher import Matcher
from asrflow.data_engine.records import InputAudio, OnProgress, Segment
from asrflow.data_engine.settings import AlignSettings

_CLIP_SECONDS = 20


@dataclass(frozen=True)
class Aligner:
    matcher: Matcher
    settings: AlignSettings
    batch_seconds: float

    @classmethod
    def start(
        cls, model: Path, settings: AlignSettings, batch_seconds: float, device: str
    ) -> "Aligner":
        from asrflow.acoustic.model.ctc import open_ctc_model

        return cls(Matcher(open_ctc_model(model, device)), settings, batch_seconds)

    def __call__(self, inputs: Sequence[InputAudio], advance: OnProgress) -> list[list[Segment]]:
        recordings = [CutRecording(each.blocks, _CLIP_SECONDS) for each in inputs]
        clips = chain.from_iterable(each.clips() for each in recordings)
        costs = in_batches(self.matcher.costs, clips, self.batch_seconds, advance)
        found = []
        for audio, recording in zip(inputs, recordings, strict=True):
            pauses = [
                (start / LEVELS_A_SECOND, end / LEVELS_A_SECOND)
                for start, end in find_pauses(recording.levels)
            ]
            frames = self._joined(recording, costs)
            found.append(self.segments(frames, audio.text, pauses, audio.seconds))
        return found

    def segments(
        self, frames: Frames, text: str, pauses: Sequence[Pause], seconds: float
    ) -> list[Segment]:
        words = self.matcher.words(text)
        spoken, costs = time_words(frames, words, self.matcher.letters)
        segments = []
        for segment in cut_rows(spoken, words, pauses, seconds, self.settings):
            span = slice(*np.searchsorted(frames.times, (segment.start, segment.end)))
            if segment.reason:
                segment = replace(
                    segment, pred_text=self.matcher.hypothesis(frames.best[span].tolist())
                )
            else:
                tokens = count_tokens(self.matcher.words(segment.text))
                segment = replace(segment, score=fit(costs[span], frames.costs[span], tokens))
            segments.append(segment)
        return segments

    def _joined(self, recording: CutRecording, clip_costs: Iterator[Costs]) -> Frames:
        """On disk, since hours of a large vocabulary's costs take gigabytes."""
        model = self.matcher.model
        times, best = [np.zeros(0)], [np.zeros(0, np.int64)]
        with tempfile.TemporaryFile() as file:
            for (start, end), costs in zip(recording.times, clip_costs, strict=False):
                middles = start + (np.arange(len(costs)) + 0.5) * model.frame_seconds
                times.append(middles.clip(max=end))
                # From the end, so that the blank wins where punctuation stands in for it.
                best.append(model.blank - costs[:, ::-1].argmin(1))
                file.write(costs.tobytes())
            file.write(b"\0")  # An empty file cannot be mapped.
            file.flush()
            all_costs = np.memmap(
                file, np.float16, "r", shape=(sum(map(len, times)), model.blank + 1)
            )
        return Frames(all_costs, np.concatenate(times), np.concatenate(best))
