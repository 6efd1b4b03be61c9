"""Running a graph in onnxruntime beside the PyTorch model that it came from."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from asrflow.acoustic.decoding.batching import batches
from asrflow.acoustic.decoding.ctc import CtcRecogniser
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx.graph import Graph
from asrflow.acoustic.onnx.streaming import ChunkGraph
from asrflow.base.console import progress
from asrflow.base.errors import AsrflowError
from asrflow.io.rows import SAMPLE_RATE, Audio, Row
from asrflow.scoring.errors import count_errors

LONGEST_SECONDS = 60.0
_BATCH_SIZES = (1, 3, 8, 16)
_BATCH_SECONDS = 120.0
_CHUNKED_BATCH_SECONDS = 60.0
# One batch a tuple, in seconds.
_PROBES = ((0.05,), (0.33,), (11.7, 0.1, 1.01, 4.3), (LONGEST_SECONDS,))


class _Comparison:
    def __init__(self, graph: Graph, tolerance: float, subject: str) -> None:
        self._graph, self._tolerance, self._subject = graph, tolerance, subject
        self.largest = 0.0
        self.batch_sizes: set[int] = set()

    @torch.no_grad()
    def run(
        self, clips: Sequence[Audio], most_frames: int | None = None
    ) -> tuple[list[str], list[str]]:
        """The transcripts of PyTorch and of the graph, which get the same features."""
        model = self._graph.model
        features, lengths = model.features(clips)
        encoded, frames = model.encoder(audio_signal=features, length=lengths)[:2]
        expected = model.ctc_log_probs(encoded)[:, :most_frames]
        batch = f"a batch of {len(clips)} with up to {max(map(len, clips)) / SAMPLE_RATE:g} s"
        try:
            found = self._graph.run(features, lengths)
        except Exception as error:  # onnxruntime's errors share no narrower base
            self._refuse(f"fails on {batch}: {error}")
        if found.shape != expected.shape:
            self._refuse(f"gives the shape {[*found.shape]}, not {[*expected.shape]}, on {batch}")
        is_speech = torch.arange(found.shape[1]) < frames[:, None]
        difference = float(torch.where(is_speech[..., None], found - expected, 0).abs().max())
        if not difference <= self._tolerance:  # NaN fails too
            self._refuse(
                f"differs from PyTorch by {difference:.2g} in a log-probability on {batch} "
                f"(limit: export.tolerance={self._tolerance:g})"
            )
        self.largest = max(self.largest, difference)
        self.batch_sizes.add(len(clips))
        return self._texts(expected, frames), self._texts(found, frames)

    def _texts(self, batch: torch.Tensor, frames: torch.Tensor) -> list[str]:
        rows = zip(batch, frames, strict=True)
        return CtcRecogniser(self._graph).texts([row[:count] for row, count in rows])

    def _refuse(self, problem: str) -> NoReturn:
        raise AsrflowError(
            f"{self._subject} {problem}. Nothing was exported. "
            "Try another export.opset, or raise export.tolerance if the difference is small."
        )


def check_graph(
    model: AcousticModel, graph: Path, rows: Sequence[Row], tolerance: float
) -> dict[str, Any]:
    """Compare on `rows` and on their audio cut or joined to other lengths; else on noise."""
    comparison = _Comparison(Graph(model, graph), tolerance, "the ONNX graph")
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
    return {
        "max_logit_difference": comparison.largest,
        **{f"{side}_wer": _wer(rows, hypotheses) for side, hypotheses in texts.items()},
        "checked_rows": len(rows),
        "differing_transcripts": sum(a != b for a, b in zip(*texts.values(), strict=True)),
        "checked_batch_sizes": sorted(comparison.batch_sizes),
        "checked_seconds": sorted(itertools.chain(*_PROBES)),
    }


def check_chunk_graph(
    model: AcousticModel, graph: Path, rows: Sequence[Row], tolerance: float
) -> tuple[float, float | None]:
    """Its largest difference from PyTorch's one pass over each row, and its WER."""
    lookahead = model.lookahead
    assert lookahead is not None
    comparison = _Comparison(ChunkGraph(model, graph), tolerance, "the ONNX graph for streaming")
    chunk = lookahead.chunk_frames * model.samples_per_frame

    def texts_of(clips: Sequence[Audio]) -> list[str]:
        """As from a client, silence follows each clip."""
        chunks = math.ceil(max(map(len, clips)) / chunk) + 1
        padded = [np.pad(clip, (0, chunks * chunk - len(clip))) for clip in clips]
        return comparison.run(padded, chunks * lookahead.chunk_frames)[1]

    # Noise that outlasts the caches.
    texts_of([noise((2 * lookahead.left + lookahead.chunk_frames) * model.frame_seconds)])
    batched = [[rows[index] for index in batch] for batch in batches(rows, _CHUNKED_BATCH_SECONDS)]
    texts = [text for batch in batched for text in texts_of([row.load_audio() for row in batch])]
    return comparison.largest, _wer([*itertools.chain(*batched)], texts)


def greedy_wer(model: AcousticModel, graph: Path, rows: Sequence[Row]) -> float | None:
    recogniser = CtcRecogniser(running := Graph(model, graph))
    log_probs = (running.log_probs([row.load_audio()]) for row in rows)
    return _wer(rows, [recogniser.texts(each)[0] for each in log_probs])


def _wer(rows: Sequence[Row], texts: Sequence[str]) -> float | None:
    return count_errors([row.text for row in rows], texts).wer if rows else None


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
