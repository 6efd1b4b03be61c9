"""What a telephone call does to speech."""

import gc
import os
from typing import cast

import av
import numpy as np
import soxr
from numpy.typing import NDArray

from asrflow.io.rows import SAMPLE_RATE, Audio

_LINE_RATE = 8000
_PASSBAND_HZ = (100, 300, 3400, 3900)  # Nothing passes outside the outer two.
# FFmpeg's name and the bits a second: none beyond the line's own, ADPCM, and a VoIP codec.
CODECS = (None, ("g726", 24_000), ("g726", 32_000), ("libopus", 8000), ("libopus", 12_000))
_TAIL_SAMPLES = 400

Pcm = NDArray[np.int16]

# PyAV's resamplers leave garbage that owns threads. A forked worker has none of those threads,
# and would wait for them for ever if it collected that garbage.
os.register_at_fork(after_in_child=gc.freeze)


def through_telephone(audio: Audio, codec: tuple[str, int] | None) -> Audio:
    """The same number of 16 kHz samples, after 8 kHz, a band-pass filter, μ-law and `codec`."""
    narrow = soxr.resample(audio, SAMPLE_RATE, _LINE_RATE)
    size = 1 << (len(narrow) + _TAIL_SAMPLES).bit_length()
    passed = np.interp(np.fft.rfftfreq(size, 1 / _LINE_RATE), _PASSBAND_HZ, (0, 1, 1, 0))
    narrow = np.fft.irfft(np.fft.rfft(narrow, size) * passed)[: len(narrow) + _TAIL_SAMPLES]
    scale = 32767 / max(1.0, np.abs(narrow).max())  # The random gain may have passed full scale.
    pcm = _coded(np.rint(narrow * scale).astype(np.int16), "pcm_mulaw", 64_000)
    received = (_coded(pcm, *codec) if codec else pcm).astype(np.float32) / np.float32(scale)
    return soxr.resample(received, _LINE_RATE, SAMPLE_RATE)[: len(audio)]


def _coded(pcm: Pcm, name: str, bit_rate: int) -> Pcm:
    """Through a fresh encoder and decoder, so that a row never depends on the one before."""
    encoder = cast(av.AudioCodecContext, av.CodecContext.create(name, "w"))
    decoder = cast(av.AudioCodecContext, av.CodecContext.create(name, "r"))
    for context in (encoder, decoder):
        context.sample_rate, context.layout, context.format = _LINE_RATE, "mono", "s16"
        context.bit_rate, context.thread_count = bit_rate, 1
    if name == "libopus":
        encoder.options = {"application": "voip", "compression_level": "2"}
    frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
    frame.sample_rate, frame.pts = _LINE_RATE, 0
    packets = [*encoder.encode(frame), *encoder.encode(None)]
    if name == "g726":
        decoder.options = {"bits_per_coded_sample": str(bit_rate // _LINE_RATE)}
    to_line = av.AudioResampler("s16", "mono", _LINE_RATE)  # Opus decodes to 48 kHz.
    frames = [frame for packet in packets for frame in decoder.decode(packet)]
    blocks = [part.to_ndarray()[0] for frame in (*frames, None) for part in to_line.resample(frame)]
    return np.concatenate(blocks)
