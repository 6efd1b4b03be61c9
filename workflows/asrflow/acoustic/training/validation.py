"""Scoring the dev set during training, each row once whatever the number of ranks."""

from dataclasses import astuple, dataclass
from pathlib import Path

from asrflow.acoustic.decoding.decoder import Decoder, audio_progress
from asrflow.acoustic.decoding.search import GREEDY
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.base.rows import read_rows
from asrflow.scoring.errors import ErrorCounts, count_errors


@dataclass(frozen=True)
class Validation:
    counts: ErrorCounts
    rows: int
    blank_rows: int

    def sort_key(self, by_cer: bool) -> list[int]:
        """Lower is better. The other kind of error breaks ties."""
        errors = [self.counts.errors, self.counts.character_errors]
        return errors[::-1] if by_cer else errors


class Validator:
    def __init__(self, manifest: Path, rank: Rank, device_seconds: float) -> None:
        self._rank = rank
        rows = sorted(read_rows(manifest), key=lambda row: -row.duration)
        self._rows = rows[rank.index :: rank.world_size]
        self._batch_seconds = device_seconds

    def validate(self, model: AcousticModel) -> Validation:
        rank = self._rank
        references = [row.text for row in self._rows]
        model.nemo.eval()
        with audio_progress("Validating", sum(row.duration for row in self._rows)) as advance:
            decoder = Decoder(model)
            [hypotheses] = decoder.decode_rows(self._rows, [GREEDY], self._batch_seconds, advance)
        model.nemo.train()
        blank = sum(not text.strip() for text in hypotheses)
        mine = [len(references), blank, *astuple(count_errors(references, hypotheses))]
        rows, blank_rows, *counts = map(int, rank.sum_over_ranks(mine))
        return Validation(ErrorCounts(*counts), rows, blank_rows)
