"""Decoding the frames of a CTC model, whichever library computes them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from asrflow.acoustic.decoding.batching import OnProgress
from asrflow.acoustic.decoding.recogniser import Settled, Transcript
from asrflow.acoustic.decoding.search import GREEDY, Hypothesis, Search, Searches
from asrflow.acoustic.decoding.searched import SearchedRecogniser, searching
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
from asrflow.io.rows import SAMPLE_RATE, Audio
from asrflow.text.boost import Phrase
from asrflow.text.subtitles import Word, join_texts, within

_PAUSE_SECONDS = 0.8


class CtcRecogniser(SearchedRecogniser):
    @property
    def frames(self) -> CtcModel:
        return self.model

    def searches(self, arpa: Path | None, phrases: Sequence[Phrase]) -> Searches:
        from asrflow.acoustic.decoding.beam import BeamSearches

        return BeamSearches(self.model, arpa, phrases)

    def texts(self, log_probs: Sequence[Tensor], search: Search = GREEDY) -> list[str]:
        return [self._text(found, search) for found in search.best(log_probs)]

    def _transcript(
        self, clip: Audio, output: Tensor, found: Hypothesis, search: Search
    ) -> Transcript:
        # Of the greedy path, since an LM can make a likely sentence of any noise.
        of_tokens = output.amax(1)[output.argmax(1) != self.model.blank]
        confidence = round(float(of_tokens.mean().exp()), 3) if len(of_tokens) else 0.0
        words = timed_words(self.model, 0.0, found, _probabilities(output, found))
        return Transcript(self._text(found, search), words, len(clip) / SAMPLE_RATE, confidence)

    @property
    def batches_recordings(self) -> bool:
        """A large model does well on any clip, and is too slow to try several cuttings on."""
        return self.model.is_large and not self.options.streaming

    def transcribe_recordings(
        self, reads: Sequence[Read], on_progress: OnProgress, searches: Sequence[Search]
    ) -> list[list[Transcript]]:
        if self.batches_recordings:
            return super().transcribe_recordings(reads, on_progress, searches)
        return [self._by_segments(read, on_progress, searches) for read in reads]

    def _by_segments(
        self, read: Read, on_progress: OnProgress, searches: Sequence[Search]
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

    def _outputs(self, clips: Sequence[Audio]) -> list[Tensor]:
        options = self.options
        if options.streaming and options.window:
            return streamed_rows(self.model, clips, options.window, options.batch_seconds)
        return self.model.log_probs(clips)

    def _text(self, found: Hypothesis, search: Search) -> str:
        if found.words is not None:
            return join_texts(word.text for word in found.words)
        labels = torch.unique_consecutive(found.path)
        return search.tidy(self.model.text(labels[labels != self.model.blank].tolist()))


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
            with searching:
                hypotheses += search.best([log_probs])
            probabilities.append(_probabilities(log_probs, hypotheses[-1]))
    return [(Hypothesis.joined(each), torch.cat(probabilities)) for each, probabilities in found]
