"""From audio to log-probabilities, and from a path through them to text, for any CTC model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from asrflow.acoustic.model.model import restore_model
from asrflow.base.errors import UserError
from asrflow.base.rows import SAMPLE_RATE, Row

Audio = NDArray[np.float32]

# Normalising the features takes at least two of their frames.
_FEWEST_SAMPLES = 640


class Recogniser:
    """A restored model, set up as NeMo's `transcribe` sets it up."""

    def __init__(self, nemo_path: Path, device: str = "cpu") -> None:
        self.device = _find_device(device)
        self.model: Any = restore_model(nemo_path, str(self.device)).eval()
        # A hybrid model keeps its CTC head beside the transducer.
        is_hybrid = hasattr(self.model, "ctc_decoder")
        self._head = self.model.ctc_decoder if is_hybrid else self.model.decoder
        self._decoding = self.model.ctc_decoding if is_hybrid else self.model.decoding
        self.blank: int = self._decoding.blank_id
        self._sample_rate = self.model.cfg.preprocessor.get("sample_rate", SAMPLE_RATE)
        if featurizer := getattr(self.model.preprocessor, "featurizer", None):
            featurizer.dither, featurizer.pad_to = 0.0, 0

    @torch.inference_mode()
    def log_probs(self, audios: Sequence[Audio]) -> list[torch.Tensor]:
        """For each 16 kHz signal, [frames, pieces and blank], on the CPU and without padding."""
        signals = [torch.from_numpy(self._prepared(audio)) for audio in audios]
        features, lengths = self.model.preprocessor(
            input_signal=pad_sequence(signals, batch_first=True).to(self.device),
            length=torch.tensor([len(signal) for signal in signals], device=self.device),
        )
        encoded, lengths = self.model.encoder(audio_signal=features, length=lengths)[:2]
        batch = self._head(encoder_output=encoded).float().cpu()
        return [row[:length] for row, length in zip(batch, lengths.tolist(), strict=True)]

    @cached_property
    def samples_per_frame(self) -> int:
        """Measured, since each kind of encoder states its subsampling in a way of its own."""
        samples = 2**8 * 160
        once, twice = (self.log_probs([np.zeros(n * samples, np.float32)])[0] for n in (1, 2))
        return round(samples / (len(twice) - len(once)))

    def text(self, ids: Sequence[int]) -> str:
        return self._decoding.decode_tokens_to_str_with_strip_punctuation(list(ids))

    def text_of_path(self, path: torch.Tensor) -> str:
        labels = torch.unique_consecutive(path)
        return self.text(labels[labels != self.blank].tolist())

    def _prepared(self, audio: Audio) -> Audio:
        audio = np.pad(audio, (0, max(0, _FEWEST_SAMPLES - len(audio))))
        if self._sample_rate == SAMPLE_RATE:
            return audio
        return soxr.resample(audio, SAMPLE_RATE, self._sample_rate)


def batches(rows: Sequence[Row], batch_seconds: float) -> Iterator[list[int]]:
    """Indices of rows of like length. The longest come first, so that memory fails early."""
    order = sorted(range(len(rows)), key=lambda i: (-rows[i].duration, _identity(rows[i])))
    while order:
        size = max(1, int(batch_seconds / max(rows[order[0]].duration, 0.1)))
        yield order[:size]
        del order[:size]


def spread_sample(rows: Iterable[Row], seconds: float) -> list[Row]:
    """About `seconds` of the rows, picked by a digest so that their order does not matter."""
    sample = []
    for row in sorted(rows, key=_identity):
        if seconds <= 0:
            break
        sample.append(row)
        seconds -= row.duration
    return sample


def _identity(row: Row) -> tuple[str, str]:
    return row.fields.get("audio_id", ""), row.text


def _find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"decoding.device={name}, but torch sees {torch.cuda.device_count()} GPUs. "
            "Set decoding.device=cpu, or run `asrflow doctor`."
        )
    return device
