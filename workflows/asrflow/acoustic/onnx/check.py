"""Running a graph in onnxruntime beside the PyTorch model that it came from."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np
import torch

from asrflow.acoustic.decoding.batching import batches
from asrflow.acoustic.onnx.graph import Graphs
from asrflow.base.console import progress
from asrflow.base.errors import AsrflowError
from asrflow.io.rows import SAMPLE_RATE, Audio, Row

LONGEST_SECONDS = 60.0
_BATCH_SIZES = (1, 3, 8, 16)
_BATCH_SECONDS = LONGEST_SECONDS
# No search keeps a less likely token, and rounding errors grow with the magnitude.
_LEAST_LOG_PROB = -30.0
# One batch a tuple, in seconds.
_PROBES = ((0.05,), (0.33,), (11.7, 0.1, 1.01, 4.3), (LONGEST_SECONDS,))


class Comparison:
    """Of graphs and their model, which get the same features. It raises where they differ."""

    def __init__(self, graphs: Graphs, tolerance: float) -> None:
        self._graphs, self._tolerance = graphs, tolerance
        self.largest = 0.0
        self.batch_sizes: set[int] = set()
        self.probed_seconds = sorted(itertools.chain(*_PROBES))

    def on_rows(self, rows: Sequence[Row]) -> tuple[list[str], list[str]]:
        """Each side's transcripts. Their audio, or else noise, is also cut to other lengths."""
        expected, found = [], []
        total = sum(row.duration for row in rows) + sum(self.probed_seconds)
        with progress("checking the graph", round(total), "s") as bar:
            source = _longest_probe(rows)
            for seconds in _PROBES:
                self._run([source[-round(length * SAMPLE_RATE) :] for length in seconds])
                bar.advance(int(sum(seconds)))
            for batch in _batches(rows):
                in_pytorch, in_onnx = self._run([row.load_audio() for row in batch])
                expected += in_pytorch
                found += in_onnx
                bar.advance(int(sum(row.duration for row in batch)))
        return expected, found

    def in_chunks(self, rows: Sequence[Row]) -> list[str]:
        """The transcripts of a graph of one chunk, against PyTorch's one pass over each row."""
        model, texts = self._graphs.model, [""] * len(rows)
        assert model.lookahead is not None
        left, frames = model.lookahead.left, model.lookahead.chunk_frames
        chunk = frames * model.samples_per_frame

        def texts_of(clips: Sequence[Audio]) -> list[str]:
            """As from a client, silence follows each clip."""
            chunks = math.ceil(max(map(len, clips)) / chunk) + 1
            padded = [np.pad(clip, (0, chunks * chunk - len(clip))) for clip in clips]
            return self._run(padded, chunks * frames)[1]

        texts_of([noise((2 * left + frames) * model.frame_seconds)])  # it outlasts the caches
        for batch in batches(rows, _BATCH_SECONDS):
            found = texts_of([rows[index].load_audio() for index in batch])
            for index, text in zip(batch, found, strict=True):
                texts[index] = text
        return texts

    @torch.no_grad()
    def _run(
        self, clips: Sequence[Audio], most_frames: int | None = None
    ) -> tuple[list[str], list[str]]:
        graphs, model = self._graphs, self._graphs.model
        features, lengths = model.features(clips)
        encoded, frames = model.encoder(audio_signal=features, length=lengths)[:2]
        expected, texts = graphs.expected(encoded[..., :most_frames], frames)
        batch = f"a batch of {len(clips)} with up to {max(map(len, clips)) / SAMPLE_RATE:g} s"
        try:
            found = graphs.log_probs(outputs := graphs.run(features, lengths))
        except Exception as error:  # onnxruntime's errors share no narrower base
            self._refuse(f"fails on {batch}: {error}")
        if found.shape != expected.shape:
            self._refuse(f"gives the shape {[*found.shape]}, not {[*expected.shape]}, on {batch}")
        is_speech = torch.arange(found.shape[1]) < frames[:, None]
        gaps = found.clamp(min=_LEAST_LOG_PROB) - expected.clamp(min=_LEAST_LOG_PROB)
        difference = float(gaps.abs().amax(-1)[is_speech].max())
        if not difference <= self._tolerance:  # NaN fails too
            self._refuse(
                f"differs from PyTorch by {difference:.2g} in a log-probability on {batch} "
                f"(limit: export.tolerance={self._tolerance:g})"
            )
        self.largest = max(self.largest, difference)
        self.batch_sizes.add(len(clips))
        return texts, [graphs.text(row[:n]) for row, n in zip(outputs, frames, strict=True)]

    def _refuse(self, problem: str) -> NoReturn:
        raise AsrflowError(
            f"{self._graphs.MAIN} {problem}. Nothing was exported. "
            "Try another export.opset, or raise export.tolerance if the difference is small."
        )


def greedy_text(graphs: Graphs, clip: Audio) -> str:
    """One clip at a time, since 8-bit activations are scaled by the batch."""
    features, lengths = graphs.model.features([clip])
    return graphs.text(graphs.run(features[..., : lengths[0]], lengths)[0])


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
