"""Scoring the dev set during training, each row once whatever the number of ranks."""

from dataclasses import astuple, dataclass
from pathlib import Path

import torch

from asrflow.acoustic.decoding.batching import batches
from asrflow.acoustic.decoding.greedy import text_of_path
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.distributed.rank import Placement
from asrflow.base.console import progress
from asrflow.base.rows import read_rows
from asrflow.scoring.errors import ErrorCounts, count_errors


@dataclass(frozen=True)
class Validation:
    counts: ErrorCounts
    rows: int
    blank_rows: int

    def rank(self, by_cer: bool) -> list[int]:
        """Lower is better. The other kind of error breaks ties."""
        errors = [self.counts.errors, self.counts.character_errors]
        return errors[::-1] if by_cer else errors


class Validator:
    def __init__(self, manifest: Path, placement: Placement, device_seconds: float) -> None:
        self._placement = placement
        rows = sorted(read_rows(manifest), key=lambda row: -row.duration)
        mine = rows[placement.rank :: placement.world_size]
        self._batches = [[mine[i] for i in batch] for batch in batches(mine, device_seconds)]

    @torch.no_grad()
    def validate(self, model: AcousticModel) -> Validation:
        placement = self._placement
        references = [row.text for batch in self._batches for row in batch]
        hypotheses: list[str] = []
        model.nemo.eval()
        with progress("Validating", len(references)) as bar:
            for batch in self._batches:
                log_probs = model.log_probs([row.load_audio() for row in batch])
                hypotheses += [text_of_path(model, row.argmax(-1)) for row in log_probs]
                bar.advance(len(batch) * placement.leads)
        model.nemo.train()
        blank = sum(not text.strip() for text in hypotheses)
        mine = [len(references), blank, *astuple(count_errors(references, hypotheses))]
        rows, blank_rows, *counts = map(int, placement.sum_over_ranks(mine))
        return Validation(ErrorCounts(*counts), rows, blank_rows)
