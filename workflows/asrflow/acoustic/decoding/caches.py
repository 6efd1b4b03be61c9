"""Running a cache-aware model chunk by chunk. The frames are those of one pass over all audio."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrflow.acoustic.model.ctc import long_enough
from asrflow.io.rows import Audio

if TYPE_CHECKING:
    from asrflow.acoustic.model.model import AcousticModel

# The subsampling has no cache. It reaches two frames back, and the features' window a part of one.
_FRAMES_READ_AGAIN = 3
_MOST_FRAMES_AT_ONCE = 256


class _Streams:
    """Several streams that move in step, and their caches."""

    def __init__(self, model: "AcousticModel", count: int) -> None:
        assert model.lookahead is not None
        self._model, self._frame = model, model.samples_per_frame
        self.chunk_frames, self._done = model.lookahead.chunk_frames, 0
        featurizer = model.nemo.preprocessor.featurizer
        self._reach = max(featurizer.n_fft // 2, featurizer.hop_length)
        self._caches = model.encoder.get_initial_cache_state(batch_size=count)

    def span(self, chunks: int = 1) -> slice:
        """The samples that the next chunks depend on."""
        last = self._done + chunks * self.chunk_frames - 1
        start = max(0, self._done - _FRAMES_READ_AGAIN) * self._frame
        return slice(start, last * self._frame + self._reach)

    def chunks_within(self, samples: int) -> int:
        frames = (samples - self._reach) // self._frame + 1 - self._done
        return max(0, frames // self.chunk_frames)

    @torch.no_grad()
    def advance(self, spans: Sequence[Audio], chunks: int = 1) -> list[Tensor]:
        """From each stream's `span`, or as much of it as there is where the stream has ended."""
        model, encoder = self._model, self._model.encoder
        audio = pad_sequence([*map(torch.from_numpy, spans)], batch_first=True).to(model.device)
        samples = torch.tensor([*map(len, spans)], device=model.device)
        features, lengths = model.nemo.preprocessor(input_signal=audio, length=samples)
        inputs, lengths = encoder.pre_encode(x=features.transpose(1, 2), lengths=lengths)
        known, wanted = min(self._done, _FRAMES_READ_AGAIN), chunks * self.chunk_frames
        lengths = (lengths - known).clamp(0, wanted)
        if not lengths.any():
            return [torch.zeros(0, model.blank + 1) for _ in spans]
        attention, convolution, filled = self._caches
        outputs = encoder(
            audio_signal=inputs[:, known : known + wanted],
            length=lengths,
            cache_last_channel=attention,
            cache_last_time=convolution,
            cache_last_channel_len=filled,
            bypass_pre_encode=True,
        )
        encoded, _, *self._caches = encoder.streaming_post_process(outputs)
        self._done += wanted
        batch = model.ctc_log_probs(encoded).float().cpu()
        return [row[:count] for row, count in zip(batch, lengths.tolist(), strict=True)]


def cached_rows(model: "AcousticModel", clips: Sequence[Audio]) -> list[Tensor]:
    """Each clip's log-probabilities, one chunk of every clip at a time."""
    streams, clips = _Streams(model, len(clips)), [*map(long_enough, clips)]
    steps: list[list[Tensor]] = []
    while not steps or any(len(part) == streams.chunk_frames for part in steps[-1]):
        steps.append(streams.advance([clip[streams.span()] for clip in clips]))
    return [torch.cat(parts) for parts in zip(*steps, strict=True)]


def cached_stream(model: "AcousticModel", blocks: Iterable[Audio]) -> Iterator[Tensor]:
    """In consecutive parts, each as soon as its audio is there. Waiting chunks go in one pass."""
    stream, held, first = _Streams(model, 1), np.zeros(0, np.float32), 0
    most = max(1, _MOST_FRAMES_AT_ONCE // stream.chunk_frames)

    def advance(chunks: int) -> Tensor:
        span = stream.span(chunks)
        return stream.advance([held[span.start - first : span.stop - first]], chunks)[0]

    for block in blocks:
        start = stream.span().start
        held, first = np.concatenate([held[start - first :], block]), start
        while chunks := min(most, stream.chunks_within(first + len(held))):
            yield advance(chunks)
    held = held if first else long_enough(held)
    # What is left is less than a chunk, and the frame that the subsampling's padding adds.
    yield advance(1 + _FRAMES_READ_AGAIN)
