"""Transcribing the rows of a dev or test set, and choosing the language model's weights."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import torch

from asrflow.acoustic.decoding.batching import batches, spread_sample
from asrflow.acoustic.decoding.beam import NO_LM, BeamSearch, Weights
from asrflow.acoustic.decoding.greedy import text_of_path
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.settings import DecodingSettings
from asrflow.base.console import note, progress
from asrflow.base.rows import Row
from asrflow.scoring.errors import ErrorCounts, count_errors


class RowDecoder:
    """`tidy` turns the model's text into the text that is scored."""

    def __init__(
        self,
        model: AcousticModel,
        settings: DecodingSettings,
        arpa: Path | None,
        tidy: Callable[[str], str],
    ) -> None:
        self._model, self._settings, self._tidy = model, settings, tidy
        self._search = None
        if arpa:
            note("Loading the language model.")
            self._search = BeamSearch(arpa, model.blank, settings.beam_size, model.device)

    def transcribe(
        self, rows: Sequence[Row], weights: Weights, label: str
    ) -> tuple[list[str], list[str]]:
        """The greedy texts, and the texts with `weights`, in the order of `rows`."""
        greedy, searched = [""] * len(rows), [""] * len(rows)
        for indices, log_probs in self._hear(rows, f"transcribing {label}"):
            plain = self._texts(log_probs, NO_LM)
            with_lm = plain if weights == NO_LM else self._texts(log_probs, weights)
            for index, first, second in zip(indices, plain, with_lm, strict=True):
                greedy[index], searched[index] = first, second
        return greedy, searched

    def try_weights(self, dev: Sequence[Row]) -> dict[Weights, ErrorCounts]:
        """Dev's errors under each candidate. The model hears each row once."""
        settings = self._settings
        grid = product(settings.lm_weight, settings.insertion_bonus)
        errors = dict.fromkeys([NO_LM, *(Weights(*pair) for pair in grid)], ErrorCounts())
        rows = spread_sample(dev, settings.tuning_seconds)
        for indices, log_probs in self._hear(rows, f"trying {len(errors)} LM weights on dev"):
            references = [rows[index].text for index in indices]
            for weights in errors:
                errors[weights] += count_errors(references, self._texts(log_probs, weights))
        return errors

    def _hear(
        self, rows: Sequence[Row], description: str
    ) -> Iterator[tuple[list[int], list[torch.Tensor]]]:
        seconds = [max(1, round(row.duration)) for row in rows]
        with progress(description, sum(seconds), "s of audio") as bar:
            for indices in batches(rows, self._settings.batch_seconds):
                yield indices, self._model.log_probs([rows[i].load_audio() for i in indices])
                bar.advance(sum(seconds[index] for index in indices))

    def _texts(self, log_probs: Sequence[torch.Tensor], weights: Weights) -> list[str]:
        spell = partial(text_of_path, self._model)
        if self._search is None or weights == NO_LM:
            return [self._tidy(spell(row.argmax(-1))) for row in log_probs]
        # The insertion bonus makes the search emit spare word marks, which spell double spaces.
        paths = self._search.best_paths(log_probs, weights)
        return [self._tidy(" ".join(spell(path).split())) for path in paths]
