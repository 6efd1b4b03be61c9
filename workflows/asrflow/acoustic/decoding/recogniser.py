"""Audio to text: the one way that validation and every command take, whatever the model."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from asrflow.acoustic.decoding.batching import (
    LONGEST_WHOLE_ROW_SECONDS,
    OnProgress,
    batches,
    blocks_of,
    in_batches,
)
from asrflow.acoustic.decoding.search import GREEDY, Search, Searches
from asrflow.acoustic.long_audio.clips import LEVELS_A_SECOND, LongAudio, Read
from asrflow.acoustic.long_audio.overlaps import splice
from asrflow.acoustic.settings import Chunking, Window
from asrflow.base.console import progress
from asrflow.base.parallel import Result, Task, on_replicas, read_ahead
from asrflow.io.lookaheads import Lookahead
from asrflow.io.rows import SAMPLE_RATE, Audio, Row
from asrflow.text.boost import Phrase
from asrflow.text.scripts import is_unspaced
from asrflow.text.subtitles import Word, join_texts

if TYPE_CHECKING:
    from asrflow.acoustic.model.ctc import CtcModel

# For validation: it selects the final weights, so it may follow no setting outside training's key.
_FIXED_CHUNKING = Chunking(chunk_seconds=30, overlap_seconds=4, cut_at_pauses=True)


@dataclass(frozen=True)
class Options:
    batch_seconds: float = 120.0
    chunking: Chunking = _FIXED_CHUNKING
    language: str | None = None
    """For a model that can be told."""
    workers: int = 1
    """The processes that search rows. They are forked, so with several no search may use a GPU."""
    streaming: bool = False
    """Whether the model sees the audio as a streaming server shows it, through `window`."""
    window: Window | None = None
    lookahead_ms: int | None = None
    head: str = "auto"
    """Which of a hybrid's two decodes."""
    keeps_output: bool = False
    """Whether rows will be decoded again, so that the model's output is worth its memory."""


@dataclass(frozen=True)
class Transcript:
    text: str
    words: list[Word]
    seconds: float
    confidence: float = 0.0
    """This and the following are only for a clip. It is the model's own, whatever the search."""
    is_speech: bool = True
    loops: bool = False
    """Decoding was stopped, since it repeated itself or did not end."""


class Settled(NamedTuple):
    words: list[Word]
    """Later audio will not change them."""
    at_pause: bool


class Recogniser(ABC):
    """A loaded model. It needs only `transcribe`; its `Family` says what else it can do."""

    longest_clip_seconds = LONGEST_WHOLE_ROW_SECONDS
    times_words = False
    """Whether its words' times are its own, by which overlapping clips can be joined."""
    replicas: Sequence[Self] = ()
    """The same model on further devices."""

    def __init__(self, options: Options) -> None:
        self.options = options

    @abstractmethod
    def transcribe(self, clips: Sequence[Audio], search: Search = GREEDY) -> list[Transcript]:
        """One batch, at 16 kHz."""

    def transcribe_recording(
        self, read: Read, on_progress: OnProgress, searches: Sequence[Search] = (GREEDY,)
    ) -> list[Transcript]:
        """Of any length. For each search, one transcript."""
        return self.transcribe_recordings([read], on_progress, searches)[0]

    def transcribe_recordings(
        self, reads: Sequence[Read], on_progress: OnProgress, searches: Sequence[Search]
    ) -> list[list[Transcript]]:
        """Their clips share batches."""
        options, recordings = self.options, [*map(LongAudio, reads)]
        spans = [
            [*each.chunks(options.chunking)]
            if self.times_words
            else each.spans(self.longest_clip_seconds)
            for each in recordings
        ]
        in_clips = sum(end - start for start, end in chain(*spans)) / LEVELS_A_SECOND

        def advance(seconds: float) -> None:
            on_progress(sum(each.seconds for each in recordings) * seconds / in_clips)

        def infer(clips: Sequence[Audio]) -> list[tuple[Transcript, ...]]:
            return [*zip(*self._by_each(clips, searches), strict=True)]

        clips = chain.from_iterable(map(LongAudio.clips, recordings, spans))
        found, transcripts = in_batches(infer, clips, options.batch_seconds, advance), []
        for audio, own in zip(recordings, spans, strict=True):
            parts = [(start / LEVELS_A_SECOND, next(found)) for start, _ in own]
            by_search = ([(start, by[n]) for start, by in parts] for n in range(len(searches)))
            transcripts.append([_joined(each, audio.seconds) for each in by_search])
        return transcripts

    @property
    def batches_recordings(self) -> bool:
        """Whether it gains from being given several at once."""
        return True

    def _by_each(
        self, clips: Sequence[Audio], searches: Sequence[Search]
    ) -> list[list[Transcript]]:
        return [self.transcribe(clips, search) for search in searches]

    def transcribe_rows(
        self,
        rows: Sequence[Row],
        on_progress: OnProgress,
        searches: Sequence[Search] = (GREEDY,),
        keep: bool = False,
    ) -> list[list[str]]:
        """For each search, the rows' texts. With `keep` they will be asked for again."""

        def long_texts(replica: Self, row: Row) -> Sequence[str]:
            found = replica.transcribe_recording(partial(blocks_of, row), on_progress, searches)
            return [each.text for each in found]

        long = [row for row in rows if row.duration > self.longest_clip_seconds]
        short = [row for row in rows if row.duration <= self.longest_clip_seconds]
        batched = [[short[i] for i in each] for each in batches(short, self.options.batch_seconds)]
        found = chain(
            self.share(long_texts, long), self._texts_of(batched, on_progress, searches, keep)
        )
        texts = dict(zip(map(id, chain(long, *batched)), found, strict=True))
        return [[texts[id(row)][index] for row in rows] for index in range(len(searches))]

    def _texts_of(
        self,
        batched: Sequence[Sequence[Row]],
        on_progress: OnProgress,
        searches: Sequence[Search],
        keep: bool,
    ) -> Iterable[Sequence[str]]:
        """For each row in turn, its text by each search."""

        def texts(replica: Self, clips: Sequence[Audio]) -> Iterable[Sequence[str]]:
            found = [replica.transcribe(clips, search) for search in searches]
            on_progress(sum(map(len, clips)) / SAMPLE_RATE)
            return (
                [t.text if t.is_speech else "" for t in row] for row in zip(*found, strict=True)
            )

        read = read_ahead(lambda batch: [row.load_audio() for row in batch], batched)
        return chain.from_iterable(self.share(texts, read))

    def share(
        self, work: Callable[[Self, Task], Result], tasks: Iterable[Task]
    ) -> Generator[Result, None, None]:
        """Among the replicas. The results are in the order of `tasks`."""
        return on_replicas([self, *self.replicas], work, tasks)

    @property
    def precision(self) -> str:
        """Of its matrix products."""
        return "float32"

    @property
    def frames(self) -> "CtcModel":
        """For `align`, `audit` and Riva's search."""
        raise NotImplementedError

    def spell(self, word: str) -> list[int] | None:
        """The word's tokens, or None if the model cannot write it."""
        raise NotImplementedError

    def searches(self, arpa: Path | None, phrases: Sequence[Phrase]) -> Searches:
        """Over an n-gram of the model's tokens, and boosted phrases."""
        raise NotImplementedError

    def stream(self, blocks: Iterable[Audio], search: Search = GREEDY) -> Iterator[Settled]:
        """A session, which gives words while the audio arrives."""
        raise NotImplementedError

    @property
    def lookaheads(self) -> list[Lookahead]:
        """Those of a cache-aware model."""
        return []

    def set_mode(self, streaming: bool, lookahead_ms: int | None) -> None:
        """From now on, and for the replicas too. None is the model's default lookahead."""
        self.options = replace(self.options, streaming=streaming, lookahead_ms=lookahead_ms)
        for replica in self.replicas:
            replica.set_mode(streaming, lookahead_ms)


def untimed(text: str, clip: Audio, confidence: float) -> Transcript:
    """For a model that times no words: each gets its letters' share of the clip."""
    seconds = len(clip) / SAMPLE_RATE
    words = [
        part for word in text.split() for part in (word if is_unspaced(None, word) else [word])
    ]
    letters = list(accumulate(map(len, words), initial=0))
    times = pairwise(seconds * count / max(letters[-1], 1) for count in letters)
    timed = [Word(word, *span, confidence) for word, span in zip(words, times, strict=True)]
    return Transcript(text, timed, seconds, confidence)


def _joined(clips: Iterable[tuple[float, Transcript]], seconds: float) -> Transcript:
    """From each clip's start and transcript."""
    words: list[Word] = []
    end, overlaps = 0.0, False
    for start, clip in (spoken := [each for each in clips if each[1].is_speech]):
        later = [
            replace(word, start=round(start + word.start, 3), end=round(start + word.end, 3))
            for word in clip.words
        ]
        if round(end - start, 3) > 0:
            overlaps = True
            splice(words, later, start, end)
        else:
            words += later
        end = start + clip.seconds
    texts = (word.word for word in words) if overlaps else (clip.text for _, clip in spoken)
    return Transcript(join_texts(texts), words, seconds)


@contextmanager
def audio_progress(description: str, seconds: float, done: float = 0) -> Iterator[OnProgress]:
    """A progress bar that counts whole seconds, from any thread."""
    unshown, counting = 0.0, threading.Lock()
    with progress(description, round(seconds), "s of audio", round(done)) as bar:

        def advance(more: float) -> None:
            nonlocal unshown
            with counting:
                whole, unshown = divmod(unshown + more, 1)
                bar.advance(int(whole))

        yield advance
