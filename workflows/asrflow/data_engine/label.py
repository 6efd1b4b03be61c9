"""The worker of `label`, its two kinds of teacher, and which of their transcripts are kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from asrflow.acoustic.huggingface.files import is_whisper
from asrflow.acoustic.long_audio.clips import CutRecording, in_batches
from asrflow.data_engine.records import InputAudio, OnProgress, Reason, Segment
from asrflow.io.rows import Audio
from asrflow.text.normalise import Normaliser

if TYPE_CHECKING:
    from asrflow.acoustic.decoding.decoder import Decoder
    from asrflow.acoustic.decoding.search import Search
    from asrflow.acoustic.huggingface.whisper import Whisper
    from asrflow.acoustic.model.ctc import CtcModel

_SURE, _LEAST_SURE = 0.85, 0.5
# Its tokens include the punctuation, of which it is seldom sure.
_SURE_FOR_WHISPER = 0.7
# In UTF-8, so that a Chinese character counts for as much as a syllable does in Latin letters.
_FEWEST_BYTES_A_SECOND = 2
_MOST_CHARACTERS_A_SECOND = 30


class Label(NamedTuple):
    text: str
    score: float
    reason: Reason | None = None


@dataclass(frozen=True)
class Labeller:
    teacher: Callable[[list[Audio]], list[Label]]
    max_duration: float
    batch_seconds: float

    @classmethod
    def start(
        cls,
        model: Path,
        load_search: Callable[["CtcModel"], "Search"],
        language: str | None,
        max_duration: float,
        batch_seconds: float,
        device: str,
    ) -> "Labeller":
        if is_whisper(model):
            from asrflow.acoustic.huggingface.whisper import Whisper

            whisper = Whisper(model, device, language)
            return cls(partial(whisper_labels, whisper), max_duration, batch_seconds)
        from asrflow.acoustic.decoding.decoder import Decoder
        from asrflow.acoustic.model.ctc import open_ctc_model

        ctc = open_ctc_model(model, device)
        return cls(partial(ctc_labels, Decoder(ctc), load_search(ctc)), max_duration, batch_seconds)

    def __call__(self, inputs: Sequence[InputAudio], advance: OnProgress) -> list[list[Segment]]:
        recordings = [CutRecording(each.blocks, self.max_duration) for each in inputs]
        clips = chain.from_iterable(each.clips() for each in recordings)
        labels = in_batches(self.teacher, clips, self.batch_seconds, advance)
        return [
            [Segment(start, end, *next(labels)) for start, end in each.times] for each in recordings
        ]


def ctc_labels(decoder: "Decoder", search: "Search", clips: list[Audio]) -> list[Label]:
    """The score is the acoustic model's own: an LM can make a likely sentence of any noise."""
    log_probs, labels = decoder.model.log_probs(clips), []
    for text, frames in zip(decoder.texts(log_probs, search), log_probs, strict=True):
        of_tokens = frames.amax(1)[frames.argmax(1) != decoder.model.blank]
        score = round(float(of_tokens.mean().exp()), 3) if len(of_tokens) else 0.0
        labels.append(Label(text, score))
    return labels


def whisper_labels(whisper: "Whisper", clips: list[Audio]) -> list[Label]:
    labels = []
    for output in whisper.decode(clips):
        reason = Reason.NO_SPEECH if not output.is_speech else Reason.LOOP if output.loops else None
        labels.append(Label(whisper.text(output.ids), output.confidence, reason))
    return labels


def choose_min_score(for_whisper: bool, on_dev: Sequence[float]) -> float:
    """A weak teacher is never as sure as a good one, so it may keep its better half."""
    if for_whisper:
        return _SURE_FOR_WHISPER
    return round(min(_SURE, max(_LEAST_SURE, median(on_dev or [_SURE]))), 3)


def judged(
    normalise: Normaliser, min_duration: float, min_score: float, segment: Segment
) -> Segment:
    """With its text normalised, and a reason unless it is kept."""
    raw_text, seconds = segment.text.strip(), segment.end - segment.start
    text = normalise(raw_text)
    objections = {
        Reason.NO_SPEECH: not text,
        Reason.TOO_SHORT: seconds < min_duration,
        Reason.PACE: len(text.encode()) < _FEWEST_BYTES_A_SECOND * seconds
        or len(text) > _MOST_CHARACTERS_A_SECOND * seconds,
        Reason.UNSURE: segment.score < min_score,
    }
    reason = segment.reason or next(filter(objections.get, objections), None)
    return replace(segment, text=text, raw_text=raw_text, reason=reason)
