"""Audio files as recorders, phones and encoders really write them, each of a known melody."""

import io
import struct
from pathlib import Path

import av
import numpy as np
import soundfile

NOTES = (300, 500, 700, 900, 1100, 1300)


def tone(rate, seconds=1.0, hertz=440):
    return (0.4 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype("f4")


def melody(rate, notes=NOTES):
    """A second of each note."""
    return np.concatenate([tone(rate, hertz=hertz) for hertz in notes])


def notes_in(samples):
    """The pitch in the middle of each second of 16 kHz audio."""
    middles = (samples[at + 6400 : at + 9600] for at in range(0, len(samples) - 9600, 16_000))
    return tuple(int(np.abs(np.fft.rfft(middle)).argmax()) * 5 for middle in middles)


def by_libsndfile(format, subtype=None, rate=16_000, notes=NOTES):
    soundfile.write(file := io.BytesIO(), melody(rate, notes), rate, subtype, format=format)
    return file.getvalue()


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def by_ffmpeg(format, codec, rate=16_000, notes=NOTES, file=None, video=0, **options):
    """`video` is the seconds of picture beside the sound."""
    file = file or io.BytesIO()
    with av.open(file, "w", format, options=options) as container:
        if video:
            picture = container.add_stream("mpeg4", 1, width=16, height=16)
            picture.thread_count = 1
        stream = container.add_stream(codec, rate, layout="mono")
        stream.thread_count = 1  # Or its garbage owns threads, and hangs a forked worker.
        frame = av.AudioFrame.from_ndarray(melody(rate, notes)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
        for second in range(video):
            still = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), "yuv420p")
            still.pts = second
            container.mux(picture.encode(still))
    return Path(file).read_bytes() if isinstance(file, str) else file.getvalue()


def mp3_of_varying_rate(notes=NOTES):
    """With no Xing frame, and a first frame far larger than the rest, as a length is guessed by."""
    samples = melody(44_100, notes)
    samples[:4000] = np.random.RandomState(0).uniform(-0.9, 0.9, 4000)
    file = io.BytesIO()
    soundfile.write(file, samples, 44_100, format="MP3", bitrate_mode="VARIABLE")
    with av.open(io.BytesIO(file.getvalue())) as container:
        return b"".join(map(bytes, container.demux(audio=0)))


def id3_tag(size):
    return b"ID3\x03\0\0" + bytes(size >> shift & 127 for shift in (21, 14, 7, 0)) + bytes(size)


def stating(wav, size):
    """A WAV file whose header gives this many bytes of samples."""
    at = wav.index(b"data") + 4
    whole = struct.pack("<I", min(at - 4 + size, 0xFFFFFFFF) if size else 0)
    return wav[:4] + whole + wav[8:at] + struct.pack("<I", size) + wav[at + 4 :]
