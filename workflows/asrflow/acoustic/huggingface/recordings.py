"""Whisper's transcript of a recording of any length."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise

from asrflow.acoustic.decoding.decoder import Transcript
from asrflow.acoustic.huggingface.whisper import WINDOW_SECONDS, Whisper
from asrflow.acoustic.long_audio.chunks import OnProgress
from asrflow.acoustic.long_audio.clips import CutRecording, in_batches
from asrflow.io.rows import Audio
from asrflow.text.scripts import is_unspaced
from asrflow.text.subtitles import Word, join_texts


def whisper_transcript(
    whisper: Whisper, batch_seconds: float, read: Callable[[], Iterable[Audio]], advance: OnProgress
) -> Transcript:
    recording, texts = CutRecording(read, WINDOW_SECONDS), []
    words: list[Word] = []
    outputs = in_batches(whisper.decode, recording.clips(), batch_seconds, advance)
    for (start, end), output in zip(recording.times, outputs, strict=True):
        if output.is_speech:
            texts.append(whisper.text(output.ids))
            words += _spread(texts[-1], start, end, output.confidence)
    return Transcript(join_texts(texts), words, recording.seconds)


def _spread(text: str, start: float, end: float, confidence: float) -> Iterator[Word]:
    """Whisper times no words, so each gets its letters' share of the clip."""
    words = [
        part for word in text.split() for part in (word if is_unspaced(None, word) else [word])
    ]
    letters = list(accumulate(map(len, words), initial=0))
    times = (round(start + (end - start) * count / max(letters[-1], 1), 3) for count in letters)
    for word, span in zip(words, pairwise(times), strict=True):
        yield Word(word, *span, confidence)
