"""Decoding the frames of a CTC model, whichever library computes them."""

import os
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, product
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from asrflow.acoustic.decoding.batching import OnProgress, even_parts, in_groups
from asrflow.acoustic.decoding.recogniser import Options, Recogniser, Settled, Transcript
from asrflow.acoustic.decoding.search import GREEDY, Hypothesis, Search, Searches
from asrflow.acoustic.decoding.streaming import (
    likeliest_pause,
    streamed,
    streamed_rows,
    streamed_segments,
)
from asrflow.acoustic.long_audio.chunks import chunked_segments
from asrflow.acoustic.long_audio.clips import LongAudio, Read
from asrflow.acoustic.long_audio.words import timed_words
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.base.parallel import parallel_map
from asrflow.io.lookaheads import Lookahead
from asrflow.io.rows import SAMPLE_RATE, Audio, Row
from asrflow.text.boost import Phrase
from asrflow.text.subtitles import Word, join_texts, within

_PAUSE_SECONDS = 0.8
# A search over many rows at once spends less of its time in Python, and can be shared out.
_SECONDS_HELD = 1800.0
_SECONDS_WORTH_A_WORKER = 120.0
# Replicas share their searches, which keep state while they run.
_searching = threading.Lock()


class CtcRecogniser(Recogniser):
    """Given several searches, it still runs the model only once over the audio."""

    def __init__(self, model: CtcModel, options: Options | None = None) -> None:
        super().__init__(options or Options())
        self.model = model
        self._kept: dict[Hashable, Tensor] = {}

    @property
    def frames(self) -> CtcModel:
        return self.model

    @property
    def lookaheads(self) -> list[Lookahead]:
        return self.model.lookaheads

    def set_mode(self, streaming: bool, lookahead_ms: int | None) -> None:
        super().set_mode(streaming, lookahead_ms)
        self.model.use_lookahead(lookahead_ms)

    def spell(self, word: str) -> list[int] | None:
        return self.model.spell(word)

    def searches(self, arpa: Path | None, phrases: Sequence[Phrase]) -> Searches:
        from asrflow.acoustic.decoding.beam import BeamSearches

        return BeamSearches(self.model, arpa, phrases)

    def texts(self, log_probs: Sequence[Tensor], search: Search = GREEDY) -> list[str]:
        return [self._text(found, search) for found in search.best(log_probs)]

    def transcribe(self, clips: Sequence[Audio], search: Search = GREEDY) -> list[Transcript]:
        log_probs, transcripts = self._log_probs(clips), []
        for clip, frames, found in zip(clips, log_probs, search.best(log_probs), strict=True):
            # Of the greedy path, since an LM can make a likely sentence of any noise.
            of_tokens = frames.amax(1)[frames.argmax(1) != self.model.blank]
            confidence = round(float(of_tokens.mean().exp()), 3) if len(of_tokens) else 0.0
            words = timed_words(self.model, 0.0, found, _probabilities(frames, found))
            seconds = len(clip) / SAMPLE_RATE
            transcripts.append(Transcript(self._text(found, search), words, seconds, confidence))
        return transcripts

    def transcribe_recording(
        self, read: Read, on_progress: OnProgress, searches: Sequence[Search] = (GREEDY,)
    ) -> list[Transcript]:
        audio, options = LongAudio(read), self.options
        if options.streaming and options.window:
            part_seconds = options.chunking.chunk_seconds
            segments = streamed_segments(
                self.model, audio, options.window, part_seconds, on_progress
            )
        else:
            segments = chunked_segments(self.model, audio, options.chunking, on_progress)
        texts: list[list[str]] = [[] for _ in searches]
        words: list[list[Word]] = [[] for _ in searches]
        for segment in segments:
            hypotheses = _hypotheses_and_probabilities(segment.log_probs, searches)
            for index, (found, probabilities) in enumerate(hypotheses):
                texts[index].append(self._text(found, searches[index]))
                timed = timed_words(self.model, segment.start, found, probabilities)
                words[index] += within(timed, segment.limit)
        return [
            Transcript(parts[0] if len(parts) == 1 else join_texts(parts), timed, audio.seconds)
            for parts, timed in zip(texts, words, strict=True)
        ]

    def stream(self, blocks: Iterable[Audio], search: Search = GREEDY) -> Iterator[Settled]:
        """Only the frames since the last settled word are held.

        A greedy word is settled once the next begins. Another search may revise until a pause.
        """
        model, window = self.model, self.options.window
        assert window is not None

        def words(log_probs: Tensor, first_frame: int) -> list[Word]:
            [found] = _hypotheses_and_probabilities([log_probs], [search])
            return timed_words(model, first_frame * model.frame_seconds, *found)

        pause = round(_PAUSE_SECONDS / model.frame_seconds)
        held, first = torch.zeros(0, model.blank + 1), 0
        for chunk in streamed(model, blocks, window, batch_seconds=0):
            held, cut = torch.cat([held, chunk]), 0
            at_pause = len(held) >= pause and bool((held[-pause:].argmax(-1) == model.blank).all())
            if at_pause:
                cut = len(held)
            elif search is GREEDY and len(begun := words(held, 0)) > 1:
                cut = round(begun[-1].start / model.frame_seconds)
            elif len(held) * model.frame_seconds > self.options.chunking.chunk_seconds:
                cut = likeliest_pause(model, held)
            if cut:
                yield Settled(words(held[:cut], first), at_pause)
                held, first = held[cut:], first + cut
        yield Settled(words(held, first) if len(held) else [], at_pause=True)

    def _log_probs(self, clips: Sequence[Audio]) -> list[Tensor]:
        options = self.options
        if options.streaming and options.window:
            return streamed_rows(self.model, clips, options.window, options.batch_seconds)
        return self.model.log_probs(clips)

    def _texts_of(
        self,
        batched: Sequence[Sequence[Row]],
        on_progress: OnProgress,
        searches: Sequence[Search],
        keep: bool,
    ) -> Iterable[Sequence[str]]:
        mode = self.options.streaming, self.options.lookahead_ms

        def infer(replica: Self, batch: Sequence[Row]) -> list[Tensor]:
            keys = [(r.audio_filepath, r.offset, r.duration, r.channel, mode) for r in batch]
            new = {key: row for key, row in zip(keys, batch, strict=True) if key not in self._kept}
            computed = replica._log_probs([row.load_audio() for row in new.values()]) if new else []
            known: dict[Hashable, Tensor] = dict(zip(new, computed, strict=True))
            if keep:
                self._kept.update(known)
            # Half of the progress is the model's, and half the searches'.
            on_progress(_seconds(batch) / 2)
            return [known[key] if key in known else self._kept[key] for key in keys]

        holds = self.replicas or any(search is not GREEDY for search in searches)
        for group in in_groups(batched, _seconds, _SECONDS_HELD if holds else 0):
            log_probs = [*chain(*self.share(infer, group))]
            yield from self._search(log_probs, searches, _seconds(chain(*group)), on_progress)

    def _search(
        self,
        log_probs: Sequence[Tensor],
        searches: Sequence[Search],
        seconds: float,
        on_progress: OnProgress,
    ) -> list[list[str]]:
        costly = sum(search is not GREEDY for search in searches)
        worthwhile = int(costly * seconds / _SECONDS_WORTH_A_WORKER)
        workers = max(1, min(self.options.workers, worthwhile))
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

        results = [[""] * len(searches) for _ in log_probs]
        for pairs, texts in zip(tasks, parallel_map(search_part, tasks, workers), strict=True):
            for (row, index), text in zip(pairs, texts, strict=True):
                results[row][index] = text
            on_progress(seconds / 2 / len(tasks))
        return results

    def _text(self, found: Hypothesis, search: Search) -> str:
        if found.words is not None:
            return join_texts(word.text for word in found.words)
        labels = torch.unique_consecutive(found.path)
        return search.tidy(self.model.text(labels[labels != self.model.blank].tolist()))


def _seconds(rows: Iterable[Row]) -> float:
    return sum(row.duration for row in rows)


def _probabilities(log_probs: Tensor, found: Hypothesis) -> Tensor:
    """Of each frame's label."""
    return log_probs.gather(1, found.path[:, None])[:, 0].exp()


def _hypotheses_and_probabilities(
    parts: Iterable[Tensor], searches: Sequence[Search]
) -> list[tuple[Hypothesis, Tensor]]:
    """For each search. One part is held at a time."""
    found: list[tuple[list[Hypothesis], list[Tensor]]] = [([], []) for _ in searches]
    for log_probs in parts:
        for search, (hypotheses, probabilities) in zip(searches, found, strict=True):
            with _searching:
                hypotheses += search.best([log_probs])
            probabilities.append(_probabilities(log_probs, hypotheses[-1]))
    return [(Hypothesis.joined(each), torch.cat(probabilities)) for each, probabilities in found]
