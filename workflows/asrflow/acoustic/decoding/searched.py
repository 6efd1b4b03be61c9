"""What CTC models and transducers share: the encoder runs once, and searches read its output."""

import os
import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import nullcontext
from itertools import chain, product
from typing import Self

import torch
from torch import Tensor

from asrflow.acoustic.decoding.batching import OnProgress, even_parts, in_groups, seconds_of
from asrflow.acoustic.decoding.recogniser import Options, Recogniser, Transcript
from asrflow.acoustic.decoding.search import GREEDY, Hypothesis, Search
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.base.parallel import parallel_map, read_ahead
from asrflow.io.lookaheads import Lookahead
from asrflow.io.rows import Audio, Row

# A search over many rows at once spends less of its time in Python, and can be shared out.
_SECONDS_HELD = 1800.0
_SECONDS_WORTH_A_WORKER = 120.0
_MOST_BYTES_KEPT = 2 << 30
# Replicas share their searches, which keep state while they run.
searching = threading.Lock()
_Read = tuple[Sequence[Row], dict[Hashable, Audio]]
"""A batch, and the audio of those of its rows that the model has not run on yet."""


class SearchedRecogniser(Recogniser):
    times_words = True

    def __init__(self, model: CtcModel, options: Options | None = None) -> None:
        super().__init__(options or Options())
        self.model = model
        self._kept: dict[Hashable, Tensor] = {}
        self._kept_bytes = 0

    @abstractmethod
    def _outputs(self, clips: Sequence[Audio]) -> list[Tensor]:
        """For each clip, the frames that a search reads, on the CPU and without padding."""

    def _best(self, searches: Sequence[Search], outputs: Sequence[Tensor]) -> list[Hypothesis]:
        """Each row under its own search. They are of one family."""
        return searches[0].best_by(searches, outputs)

    @abstractmethod
    def _text(self, found: Hypothesis, search: Search) -> str: ...

    @abstractmethod
    def _transcript(
        self, clip: Audio, output: Tensor, found: Hypothesis, search: Search
    ) -> Transcript: ...

    @property
    def precision(self) -> str:
        return self.model.precision

    @property
    def lookaheads(self) -> list[Lookahead]:
        return self.model.lookaheads

    def set_mode(self, streaming: bool, lookahead_ms: int | None) -> None:
        super().set_mode(streaming, lookahead_ms)
        self.model.use_lookahead(lookahead_ms)

    def spell(self, word: str) -> list[int] | None:
        return self.model.spell(word)

    def transcribe(self, clips: Sequence[Audio], search: Search = GREEDY) -> list[Transcript]:
        return self._by_each(clips, [search])[0]

    def _by_each(
        self, clips: Sequence[Audio], searches: Sequence[Search]
    ) -> list[list[Transcript]]:
        outputs, transcripts = self._outputs(clips), []
        for search in searches:
            alike = [search] * len(clips)
            with nullcontext() if search is GREEDY else searching:
                found = self._best(alike, outputs)
            transcripts.append([*map(self._transcript, clips, outputs, found, alike)])
        return transcripts

    def _texts_of(
        self,
        batched: Sequence[Sequence[Row]],
        on_progress: OnProgress,
        searches: Sequence[Search],
        keep: bool,
    ) -> Iterable[Sequence[str]]:
        mode = self.options.streaming, self.options.lookahead_ms

        def key_of(row: Row) -> Hashable:
            return (
                row.audio_filepath,
                row.fields.get("audio_id"),
                row.offset,
                row.duration,
                row.channel,
                mode,
            )

        def read(batch: Sequence[Row]) -> _Read:
            new = (row for row in batch if key_of(row) not in self._kept)
            return batch, {key_of(row): row.load_audio() for row in new}

        def infer(replica: Self, task: _Read) -> list[Tensor]:
            batch, new = task
            computed = replica._outputs([*new.values()]) if new else []
            known: dict[Hashable, Tensor] = dict(zip(new, computed, strict=True))
            if keep or (self.options.keeps_output and self._kept_bytes < _MOST_BYTES_KEPT):
                self._kept_bytes += sum(each.nbytes for each in computed)
                self._kept.update(known)
            # Half of the progress is the model's, and half the searches'.
            on_progress(seconds_of(batch) / 2)
            return [known[key] if key in known else self._kept[key] for key in map(key_of, batch)]

        # A search may fork, which no thread may outlast. Greedy ones need not wait for that.
        forks = any(search is not GREEDY for search in searches)
        for group in in_groups(batched, seconds_of, _SECONDS_HELD):
            outputs = self.share(infer, read_ahead(read, group))
            parts = zip(group, outputs, strict=True)
            for rows, found in [([*chain(*group)], [*chain(*outputs)])] if forks else parts:
                yield from self._search(found, searches, seconds_of(rows), on_progress)

    def _search(
        self,
        outputs: Sequence[Tensor],
        searches: Sequence[Search],
        seconds: float,
        on_progress: OnProgress,
    ) -> list[list[str]]:
        costly = sum(search is not GREEDY for search in searches)
        worthwhile = int(costly * seconds / _SECONDS_WORTH_A_WORKER)
        workers = max(1, min(self.options.workers, worthwhile))
        families: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        for row, index in product(range(len(outputs)), range(len(searches))):
            families[searches[index].family].append((row, index))
        tasks = [
            pairs[part]
            for pairs in families.values()
            for part in even_parts([outputs[row].numel() for row, _ in pairs], workers)
        ]
        parent = os.getpid()

        def search_part(pairs: list[tuple[int, int]]) -> list[str]:
            if os.getpid() != parent:
                # OpenMP's threads do not survive a fork.
                torch.set_num_threads(1)
            alike = [searches[index] for _, index in pairs]
            found = self._best(alike, [outputs[row] for row, _ in pairs])
            return [*map(self._text, found, alike)]

        results = [[""] * len(searches) for _ in outputs]
        for pairs, texts in zip(tasks, parallel_map(search_part, tasks, workers), strict=True):
            for (row, index), text in zip(pairs, texts, strict=True):
                results[row][index] = text
            on_progress(seconds / 2 / len(tasks))
        return results
