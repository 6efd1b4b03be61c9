"""Running a graph in onnxruntime beside the PyTorch model that it came from."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asrflow.acoustic.decoding.ctc import CtcRecogniser
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx.session import Session
from asrflow.base.console import progress
from asrflow.base.errors import AsrflowError
from asrflow.io.rows import SAMPLE_RATE, Audio, Row
from asrflow.scoring.errors import count_errors

LONGEST_SECONDS = 60.0
_BATCH_SIZES = (1, 3, 8, 16)
_BATCH_SECONDS = 120.0
# One batch a tuple, in seconds.
_PROBES = ((0.05,), (0.33,), (11.7, 0.1, 1.01, 4.3), (LONGEST_SECONDS,))


class _Comparison:
    def __init__(self, model: AcousticModel, graph: Path, tolerance: float) -> None:
        self.session = Session(graph)
        self.model, self.decoder = model, CtcRecogniser(model)
        self.tolerance = tolerance
        self.largest = 0.0
        self.batch_sizes: set[int] = set()

    @torch.no_grad()
    def run(self, clips: Sequence[Audio]) -> tuple[list[str], list[str]]:
        """The transcripts of PyTorch and of the graph, which get the same features."""
        features, lengths = self.model.features(clips)
        encoded, frames = self.model.encoder(audio_signal=features, length=lengths)
        expected = self.model.ctc_log_probs(encoded)
        batch = f"a batch of {len(clips)} with up to {max(map(len, clips)) / SAMPLE_RATE:g} s"
        found = self._graph_output(features, lengths, batch)
        if found.shape != expected.shape:
            raise refusal(f"gives the shape {[*found.shape]}, not {[*expected.shape]}, on {batch}")
        is_speech = torch.arange(found.shape[1]) < frames[:, None]
        difference = float(torch.where(is_speech[..., None], found - expected, 0).abs().max())
        if not difference <= self.tolerance:  # NaN fails too
            raise refusal(
                f"differs from PyTorch by {difference:.2g} in a log-probability on {batch} "
                f"(limit: export.tolerance={self.tolerance:g})"
            )
        self.largest = max(self.largest, difference)
        self.batch_sizes.add(len(clips))
        return self._texts(expected, frames), self._texts(found, frames)

    def _texts(self, batch: torch.Tensor, frames: torch.Tensor) -> list[str]:
        rows = zip(batch, frames, strict=True)
        return self.decoder.texts([row[:count] for row, count in rows])

    def _graph_output(
        self, features: torch.Tensor, lengths: torch.Tensor, batch: str
    ) -> torch.Tensor:
        try:
            return torch.from_numpy(self.session.run(features, lengths))
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise refusal(f"fails on {batch}: {error}") from error


def refusal(problem: str) -> AsrflowError:
    return AsrflowError(
        f"the ONNX graph {problem}. Nothing was exported. "
        "Try another export.opset, or raise export.tolerance if the difference is small."
    )


def check_graph(
    model: AcousticModel, graph: Path, rows: Sequence[Row], tolerance: float
) -> dict[str, Any]:
    """Compare on `rows` and on their audio cut or joined to other lengths; else on noise."""
    comparison = _Comparison(model, graph, tolerance)
    texts: dict[str, list[str]] = {"pytorch": [], "onnx": []}
    total = sum(row.duration for row in rows) + sum(map(sum, _PROBES))
    with progress("checking the graph", round(total), "s") as bar:
        source = _longest_probe(rows)
        for seconds in _PROBES:
            comparison.run([source[-round(length * SAMPLE_RATE) :] for length in seconds])
            bar.advance(int(sum(seconds)))
        for batch in _batches(rows):
            expected, found = comparison.run([row.load_audio() for row in batch])
            texts["pytorch"] += expected
            texts["onnx"] += found
            bar.advance(int(sum(row.duration for row in batch)))
    references = [row.text for row in rows]
    return {
        "max_logit_difference": comparison.largest,
        **{
            f"{side}_wer": count_errors(references, hypotheses).wer if rows else None
            for side, hypotheses in texts.items()
        },
        "checked_rows": len(rows),
        "differing_transcripts": sum(a != b for a, b in zip(*texts.values(), strict=True)),
        "checked_batch_sizes": sorted(comparison.batch_sizes),
        "checked_seconds": sorted(itertools.chain(*_PROBES)),
    }


def noise(seconds: float) -> Audio:
    return np.random.default_rng(0).normal(0, 0.1, round(seconds * SAMPLE_RATE)).astype(np.float32)


def _longest_probe(rows: Sequence[Row]) -> Audio:
    samples = round(LONGEST_SECONDS * SAMPLE_RATE)
    if not rows:
        return noise(LONGEST_SECONDS)
    starts = itertools.accumulate((row.duration for row in rows), initial=0.0)
    clips = [
        row.load_audio() for row, at in zip(rows, starts, strict=False) if at < LONGEST_SECONDS
    ]
    return np.resize(np.concatenate(clips), samples)


def _batches(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """In order and unsorted, so that batches hold padding."""
    sizes, start = itertools.cycle(_BATCH_SIZES), 0
    while start < len(rows):
        batch = rows[start : start + next(sizes)]
        fitting = int(_BATCH_SECONDS / max(row.duration for row in batch))
        yield (batch := batch[: max(1, fitting)])
        start += len(batch)
