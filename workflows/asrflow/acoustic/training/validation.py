"""Scoring the dev set during training, each row once whatever the number of ranks."""

from dataclasses import astuple, dataclass, field
from functools import partial
from pathlib import Path

from asrflow.acoustic.decoding.batching import OnProgress, blocks_of
from asrflow.acoustic.decoding.recogniser import Options, Recogniser, audio_progress
from asrflow.acoustic.heads import head_of
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import StepDataset
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.memory import is_out_of_gpu_memory
from asrflow.base.console import warn
from asrflow.io.rows import read_rows
from asrflow.scoring.errors import ErrorCounts, count_errors, count_rows, total
from asrflow.scoring.writing import Rewriter

_TRAINING_ROWS = 16


@dataclass(frozen=True)
class Validation:
    counts: ErrorCounts
    rows: int
    blank_rows: int
    train_cer: float | None = None
    """On a few training rows, to tell a model that has not learnt from one that has by heart."""
    row_errors: list[tuple[int, int]] = field(default_factory=list)
    """In words and in characters, to compare two models row by row."""

    def sort_key(self, by_cer: bool) -> list[int]:
        """Lower is better. The other kind of error breaks ties."""
        errors = [self.counts.errors, self.counts.character_errors]
        return errors[::-1] if by_cer else errors


class Validator:
    def __init__(self, manifest: Path, training: StepDataset, rank: Rank, seconds: float) -> None:
        self._rank, self._batch_seconds = rank, seconds
        self._rewrite = Rewriter(training.text, has_learnt=True) if training.text else None
        self._in_chunks = False
        rows = sorted(read_rows(manifest), key=lambda row: -row.duration)
        self._row_count = len(rows)
        self._rows = rows[rank.index :: rank.world_size]
        self._trained_on = list(training.spread_rows(_TRAINING_ROWS)) if rank.is_first else []

    def validate(self, model: AcousticModel) -> Validation:
        references = [row.text for row in self._rows]
        recogniser = head_of(model.nemo.cfg).recogniser(model, Options(self._batch_seconds))
        model.nemo.eval()
        with audio_progress("Validating", sum(row.duration for row in self._rows)) as advance:
            hypotheses = self._hypotheses(recogniser, advance)
        train_cer = self._train_cer(recogniser)
        model.nemo.train()
        blank = sum(not text.strip() for text in hypotheses)
        if self._rewrite:
            hypotheses = self._rewrite(self._rows, hypotheses)
        mine, summed = count_rows(references, hypotheses), self._rank.sum_over_ranks
        blank_rows, *counts = map(int, summed([blank, *astuple(total(mine))]))
        words = self._of_all_ranks([row.errors for row in mine])
        characters = self._of_all_ranks([row.character_errors for row in mine])
        by_row = [*zip(words, characters, strict=True)]
        return Validation(ErrorCounts(*counts), self._row_count, blank_rows, train_cer, by_row)

    def _of_all_ranks(self, mine: list[int]) -> list[int]:
        """From a number for each of this rank's rows, to one for each of dev's."""
        spread = [0.0] * self._row_count
        spread[self._rank.index :: self._rank.world_size] = mine
        return [*map(int, self._rank.sum_over_ranks(spread))]

    def _hypotheses(self, recogniser: Recogniser, advance: OnProgress) -> list[str]:
        """The probe has tried training's rows, and a dev row may be several times as long."""
        seconds = recogniser.options.chunking.chunk_seconds
        if not self._in_chunks:
            try:
                return recogniser.transcribe_rows(self._rows, advance)[0]
            except RuntimeError as error:
                if not is_out_of_gpu_memory(error):
                    raise
            self._in_chunks = True
            warn(
                f"rank {self._rank.index} ran out of memory in validation, and goes on with "
                f"{seconds:g} s of audio at a time."
            )
        long = [row for row in self._rows if row.duration > seconds]
        found = [recogniser.transcribe_recording(partial(blocks_of, r), advance) for r in long]
        recogniser.options = Options(seconds)
        [texts] = recogniser.transcribe_rows(self._rows[len(long) :], advance)
        return [transcript.text for [transcript] in found] + texts

    def _train_cer(self, recogniser: Recogniser) -> float | None:
        found = [recogniser.transcribe([clip])[0].text for clip, _ in self._trained_on]
        return count_errors([text for _, text in self._trained_on], found).cer if found else None
