"""The worker of `align`."""

import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

from asrflow.acoustic.decoding.batching import OnProgress
from asrflow.acoustic.decoding.recogniser import Recogniser
from asrflow.acoustic.long_audio.clips import LEVELS_A_SECOND, LongAudio, infer_by_clips
from asrflow.acoustic.long_audio.pauses import find_pauses
from asrflow.data_engine.align.rows import Pause, cut_rows
from asrflow.data_engine.align.timing import Frames, time_words
from asrflow.data_engine.forced import Costs, count_tokens, fit
from asrflow.data_engine.matcher import Matcher
from asrflow.data_engine.records import InputAudio, Reason, Segment
from asrflow.data_engine.settings import AlignSettings

_CLIP_SECONDS = 20


class Aligner:
    def __init__(self, settings: AlignSettings, recogniser: Recogniser) -> None:
        self.settings, self.matcher = settings, Matcher(recogniser.frames)
        self._limits = _CLIP_SECONDS, recogniser.options.batch_seconds

    def __call__(self, inputs: Sequence[InputAudio], advance: OnProgress) -> list[list[Segment]]:
        recordings, found = [LongAudio(each.blocks) for each in inputs], []
        costs = infer_by_clips(self.matcher.costs, recordings, *self._limits, advance)
        for audio, recording, clips in zip(inputs, recordings, costs, strict=True):
            pauses = [
                (start / LEVELS_A_SECOND, end / LEVELS_A_SECOND)
                for start, end in find_pauses(recording.levels)
            ]
            found.append(self.segments(self._joined(clips), audio.text, pauses, audio.seconds))
        return found

    def segments(
        self, frames: Frames, text: str, pauses: Sequence[Pause], seconds: float
    ) -> list[Segment]:
        words = self.matcher.words(text)
        spoken, costs = time_words(frames, words, self.matcher.letters)
        segments = list(cut_rows(spoken, words, pauses, seconds, self.settings))
        for segment in segments:
            span = slice(*np.searchsorted(frames.times, (segment.start, segment.end)))
            if segment.reason:
                segment.pred_text = self.matcher.hypothesis(frames.best[span].tolist())
            else:
                tokens = count_tokens(self.matcher.words(segment.text))
                segment.score = fit(costs[span], frames.costs[span], tokens)
        return segments

    def _joined(self, clips: Iterator[tuple[float, float, Costs]]) -> Frames:
        """On disk, since hours of a large vocabulary's costs take gigabytes."""
        model = self.matcher.model
        times, best = [np.zeros(0)], [np.zeros(0, np.int64)]
        with tempfile.TemporaryFile() as file:
            for start, end, costs in clips:
                middles = start + (np.arange(len(costs)) + 0.5) * model.frame_seconds
                times.append(middles.clip(max=end))
                # From the end, so that the blank wins where punctuation stands in for it.
                best.append(model.blank - costs[:, ::-1].argmin(1))
                file.write(costs.tobytes())
            file.write(b"\0")  # An empty file cannot be mapped.
            file.flush()
            shape = sum(map(len, times)), model.blank + 1
            all_costs = np.memmap(file, np.float16, "r", shape=shape)
        return Frames(all_costs, np.concatenate(times), np.concatenate(best))


def judged(settings: AlignSettings, segment: Segment) -> Segment:
    seconds = round(segment.end - segment.start, 3)
    objections = {
        Reason.TOO_SHORT: seconds < settings.min_duration,
        Reason.NO_PAUSE: seconds > settings.max_duration,
        Reason.MISFIT: segment.score < settings.min_score,
    }
    return segment.unless(objections)
