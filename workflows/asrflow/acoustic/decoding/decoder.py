"""Audio to text: the one way that validation, evaluation, transcription and the export take."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, product

import torch
from torch import Tensor

from asrflow.acoustic.decoding.batching import blocks_of, even_parts, grouped_batches, is_long
from asrflow.acoustic.decoding.replicas import Result, Task, on_replicas
from asrflow.acoustic.decoding.search import GREEDY, Hypothesis, Search
from asrflow.acoustic.decoding.streaming import StreamedRecording, streamed_rows
from asrflow.acoustic.long_audio.chunks import ChunkedRecording, OnProgress
from asrflow.acoustic.long_audio.words import timed_word, timed_words
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.acoustic.settings import Chunking, Window
from asrflow.base.console import progress
from asrflow.base.parallel import parallel_map
from asrflow.io.rows import Audio, Row
from asrflow.text.subtitles import Word, join_texts, within

# For validation: it selects the final weights, so it may follow no setting outside training's key.
_FIXED_CHUNKING = Chunking(chunk_seconds=30, overlap_seconds=4, cut_at_pauses=True)
# A search over many rows at once spends less of its time in Python, and can be shared out.
_SECONDS_HELD = 1800.0
_SECONDS_WORTH_A_WORKER = 120.0
# Replicas share their searches, which keep state while they run.
_searching = threading.Lock()


@dataclass(frozen=True)
class Transcript:
    text: str
    words: list[Word]
    seconds: float


@dataclass(frozen=True)
class Decoder:
    """Given several searches, it still runs the model only once over the audio."""

    model: CtcModel
    chunking: Chunking = _FIXED_CHUNKING
    window: Window | None = None
    """With one, the model sees the audio as a streaming server shows it."""
    workers: int = 1
    """The processes that search rows. They are forked, so with several no search may use a GPU."""
    kept: dict[Hashable, Tensor] = field(default_factory=dict)
    """Log-probabilities that `decode_rows` was asked to keep."""
    replicas: Sequence[CtcModel] = ()
    """The same model on further GPUs, among which `decode_rows` shares its batches out."""

    def texts(self, log_probs: Sequence[Tensor], search: Search = GREEDY) -> list[str]:
        return [self._text(found, search) for found in search.best(log_probs)]

    def words(self, log_probs: Tensor, search: Search, start: float = 0.0) -> list[Word]:
        """Timed, for frames that begin at `start` seconds."""
        return self._timed_words(start, *_hypotheses_and_probabilities([log_probs], [search])[0])

    def decode_rows(
        self,
        rows: Sequence[Row],
        searches: Sequence[Search],
        batch_seconds: float,
        on_progress: OnProgress,
        keep: bool = False,
    ) -> list[list[str]]:
        """For each search, the texts in the order of `rows`."""
        results = [[""] * len(rows) for _ in searches]
        long = [index for index, row in enumerate(rows) if is_long(row)]

        def decode_long(decoder: Decoder, index: int) -> list[Transcript]:
            return decoder.decode_recording(lambda: blocks_of(rows[index]), searches, on_progress)

        for index, transcripts in zip(long, self._shared_out(decode_long, long), strict=True):
            for result, transcript in zip(results, transcripts, strict=True):
                result[index] = transcript.text
        holds = self.replicas or any(search is not GREEDY for search in searches)
        for group in grouped_batches(rows, batch_seconds, _SECONDS_HELD if holds else 0):
            batches = [[rows[index] for index in batch] for batch in group]
            if is_long(batches[0][0]):
                continue
            found = self._decode_group(batches, searches, batch_seconds, on_progress, keep)
            for result, texts in zip(results, found, strict=True):
                for index, text in zip(chain(*group), texts, strict=True):
                    result[index] = text
        return results

    def decode_recording(
        self,
        read: Callable[[], Iterable[Audio]],
        searches: Sequence[Search],
        on_progress: OnProgress,
    ) -> list[Transcript]:
        """For each search, a transcript. `read` gives the audio's blocks, anew at each call."""
        recording = (
            StreamedRecording(self.model, self.window, self.chunking.chunk_seconds, read)
            if self.window
            else ChunkedRecording(self.model, self.chunking, read)
        )
        texts: list[list[str]] = [[] for _ in searches]
        words: list[list[Word]] = [[] for _ in searches]
        for stretch in recording.stretches(on_progress):
            hypotheses = _hypotheses_and_probabilities(stretch.log_probs, searches)
            for index, (found, probabilities) in enumerate(hypotheses):
                texts[index].append(self._text(found, searches[index]))
                timed = self._timed_words(stretch.start, found, probabilities)
                words[index] += within(timed, stretch.limit)
        return [
            Transcript(parts[0] if len(parts) == 1 else join_texts(parts), timed, recording.seconds)
            for parts, timed in zip(texts, words, strict=True)
        ]

    def _decode_group(
        self,
        batches: Sequence[Sequence[Row]],
        searches: Sequence[Search],
        batch_seconds: float,
        on_progress: OnProgress,
        keep: bool,
    ) -> list[list[str]]:
        def infer(decoder: Decoder, batch: Sequence[Row]) -> list[Tensor]:
            log_probs = decoder._log_probs(batch, batch_seconds, keep)
            # Half of the progress is the model's, and half the searches'.
            on_progress(sum(row.duration for row in batch) / 2)
            return log_probs

        log_probs = [*chain(*self._shared_out(infer, batches))]
        seconds = sum(row.duration for row in chain(*batches))
        return self._search(log_probs, searches, seconds, on_progress)

    def _shared_out(
        self, work: Callable[["Decoder", Task], Result], tasks: Iterable[Task]
    ) -> list[Result]:
        others = [replace(self, model=replica) for replica in self.replicas]
        return [*on_replicas([self, *others], work, tasks)]

    def _log_probs(self, batch: Sequence[Row], batch_seconds: float, keep: bool) -> list[Tensor]:
        keys = [(row.audio_filepath, row.offset, row.duration, row.channel) for row in batch]
        new = {key: row for key, row in zip(keys, batch, strict=True) if key not in self.kept}
        clips = [row.load_audio() for row in new.values()]
        if self.window:
            computed = streamed_rows(self.model, clips, self.window, batch_seconds)
        else:
            computed = self.model.log_probs(clips) if clips else []
        known: dict[Hashable, Tensor] = dict(zip(new, computed, strict=True))
        if keep:
            self.kept.update(known)
        return [known[key] if key in known else self.kept[key] for key in keys]

    def _search(
        self,
        log_probs: Sequence[Tensor],
        searches: Sequence[Search],
        seconds: float,
        on_progress: OnProgress,
    ) -> list[list[str]]:
        costly = sum(search is not GREEDY for search in searches)
        workers = max(1, min(self.workers, int(costly * seconds / _SECONDS_WORTH_A_WORKER)))
        families: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        for row, index in product(range(len(log_probs)), range(len(searches))):
            families[searches[index].family].append((row, index))
        tasks = [
            pairs[part]
            for pairs in families.values()
            for part in even_parts([log_probs[row].numel() for row, _ in pairs], workers)
        ]
        parent = os.getpid()

        def search_part(pairs: list[tuple[int, int]]) -> list[str]:
            if os.getpid() != parent:
                # OpenMP's threads do not survive a fork.
                torch.set_num_threads(1)
            alike = [searches[index] for _, index in pairs]
            found = alike[0].best_by(alike, [log_probs[row] for row, _ in pairs])
            return [*map(self._text, found, alike)]

        results = [[""] * len(log_probs) for _ in searches]
        for pairs, texts in zip(tasks, parallel_map(search_part, tasks, workers), strict=True):
            for (row, index), text in zip(pairs, texts, strict=True):
                results[index][row] = text
            on_progress(seconds / 2 / len(tasks))
        return results

    def _text(self, found: Hypothesis, search: Search) -> str:
        if found.words is not None:
            return join_texts(word.text for word in found.words)
        labels = torch.unique_consecutive(found.path)
        return search.tidy(self.model.text(labels[labels != self.model.blank].tolist()))

    def _timed_words(self, start: float, found: Hypothesis, probabilities: Tensor) -> list[Word]:
        if found.words is None:
            return timed_words(self.model, start, found.path, probabilities)
        return [
            timed_word(self.model, start, word.text, word.frames, found.path, probabilities)
            for word in found.words
        ]


@contextmanager
def audio_progress(description: str, seconds: float) -> Iterator[OnProgress]:
    """A progress bar that counts whole seconds, from any thread."""
    unshown, counting = 0.0, threading.Lock()
    with progress(description, round(seconds), "s of audio") as bar:

        def advance(more: float) -> None:
            nonlocal unshown
            with counting:
                whole, unshown = divmod(unshown + more, 1)
                bar.advance(int(whole))

        yield advance


def _hypotheses_and_probabilities(
    parts: Iterable[Tensor], searches: Sequence[Search]
) -> list[tuple[Hypothesis, Tensor]]:
    """For each search, with the probability of each frame's label. One part is held at a time."""
    found: list[tuple[list[Hypothesis], list[Tensor]]] = [([], []) for _ in searches]
    for log_probs in parts:
        for search, (hypotheses, probabilities) in zip(searches, found, strict=True):
            with _searching:
                hypotheses += search.best([log_probs])
            probabilities.append(log_probs.gather(1, hypotheses[-1].path[:, None])[:, 0].exp())
    return [(Hypothesis.joined(each), torch.cat(probabilities)) for each, probabilities in found]
