"""Audio to text: the one way that validation, evaluation, transcription and the export take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from asrflow.acoustic.decoding.batching import batches, blocks_of, is_long
from asrflow.acoustic.decoding.search import GREEDY, Search
from asrflow.acoustic.long_audio.chunks import ChunkedRecording, OnProgress
from asrflow.acoustic.long_audio.words import timed_words
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.settings import Chunking
from asrflow.base.console import progress
from asrflow.base.rows import Audio, Row
from asrflow.text.subtitles import Word, join_texts, within

# For validation: it selects the final weights, so it may follow no setting outside training's key.
_FIXED_CHUNKING = Chunking(chunk_seconds=30, overlap_seconds=4, cut_at_pauses=True)


@dataclass(frozen=True)
class Transcript:
    text: str
    words: list[Word]
    seconds: float


@dataclass(frozen=True)
class Decoder:
    """Given several searches, it still runs the model only once over the audio."""

    model: AcousticModel
    chunking: Chunking = _FIXED_CHUNKING

    def texts(self, log_probs: Sequence[Tensor], search: Search = GREEDY) -> list[str]:
        return [self._text(path, search) for path in search.best_paths(log_probs)]

    def decode_rows(
        self,
        rows: Sequence[Row],
        searches: Sequence[Search],
        batch_seconds: float,
        on_progress: OnProgress,
    ) -> list[list[str]]:
        """For each search, the texts in the order of `rows`."""
        results = [[""] * len(rows) for _ in searches]
        for indices in batches(rows, batch_seconds):
            found = self._decode_batch([rows[index] for index in indices], searches, on_progress)
            for result, texts in zip(results, found, strict=True):
                for index, text in zip(indices, texts, strict=True):
                    result[index] = text
        return results

    def decode_recording(
        self,
        read: Callable[[], Iterable[Audio]],
        searches: Sequence[Search],
        on_progress: OnProgress,
    ) -> list[Transcript]:
        """For each search, a transcript. `read` gives the audio's blocks, anew at each call."""
        recording = ChunkedRecording(self.model, self.chunking, read)
        texts: list[list[str]] = [[] for _ in searches]
        words: list[list[Word]] = [[] for _ in searches]
        for stretch in recording.stretches(on_progress):
            paths = _paths_and_probabilities(stretch.log_probs, searches)
            for index, (path, probabilities) in enumerate(paths):
                texts[index].append(self._text(path, searches[index]))
                timed = timed_words(self.model, stretch.start, path, probabilities)
                words[index] += within(timed, stretch.limit)
        return [
            Transcript(parts[0] if len(parts) == 1 else join_texts(parts), timed, recording.seconds)
            for parts, timed in zip(texts, words, strict=True)
        ]

    def _decode_batch(
        self, batch: Sequence[Row], searches: Sequence[Search], on_progress: OnProgress
    ) -> list[list[str]]:
        if is_long(batch[0]):
            found = self.decode_recording(lambda: blocks_of(batch[0]), searches, on_progress)
            return [[transcript.text] for transcript in found]
        log_probs = self.model.log_probs([row.load_audio() for row in batch])
        on_progress(sum(row.duration for row in batch))
        return [self.texts(log_probs, search) for search in searches]

    def _text(self, path: Tensor, search: Search) -> str:
        labels = torch.unique_consecutive(path)
        return search.tidy(self.model.text(labels[labels != self.model.blank].tolist()))


@contextmanager
def audio_progress(description: str, seconds: float) -> Iterator[OnProgress]:
    """A progress bar that counts whole seconds."""
    unshown = 0.0
    with progress(description, round(seconds), "s of audio") as bar:

        def advance(more: float) -> None:
            nonlocal unshown
            whole, unshown = divmod(unshown + more, 1)
            bar.advance(int(whole))

        yield advance


def _paths_and_probabilities(
    parts: Iterable[Tensor], searches: Sequence[Search]
) -> list[tuple[Tensor, Tensor]]:
    """For each search, every frame's label and its probability. One part is held at a time."""
    found: list[tuple[list[Tensor], list[Tensor]]] = [([], []) for _ in searches]
    for log_probs in parts:
        for search, (paths, probabilities) in zip(searches, found, strict=True):
            [path] = search.best_paths([log_probs])
            paths.append(path)
            probabilities.append(log_probs.gather(1, path[:, None])[:, 0].exp())
    return [(torch.cat(paths), torch.cat(probabilities)) for paths, probabilities in found]
