"""NeMo's log-mel features, in fewer passes over memory."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_LEAST_DEVIATION = 1e-5


class LogMel(NamedTuple):
    window: Tensor
    filters: Tensor
    """[bands, bins]"""
    n_fft: int
    hop: int
    preemphasis: float
    floor: float
    normalises: bool

    @torch.no_grad()
    def __call__(self, audio: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, frames, bands], and each row's frames."""
        margin, spare = self.n_fft // 2, self.n_fft - len(self.window)
        signal = functional.pad(audio, (margin, margin))
        signal[:, margin + 1 : -margin].sub_(audio[:, :-1], alpha=self.preemphasis)
        for row, length in enumerate(samples.tolist()):
            signal[row, margin + length :] = 0
        window = functional.pad(self.window.float(), (spare // 2, spare - spare // 2))
        with torch.autocast("cpu", enabled=False):
            spectrum = torch.fft.rfft(signal.unfold(1, self.n_fft, self.hop) * window)
            power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
            mels = power @ self.filters.T
        logs, frames = mels.add_(self.floor).log_(), (samples - self.n_fft % 2) // self.hop
        for row, length in zip(logs, frames.tolist(), strict=True):
            if self.normalises:
                valid = row[:length]
                valid -= valid.mean(0)
                valid /= (valid.square().sum(0) / max(1, length - 1)).sqrt_() + _LEAST_DEVIATION
            row[length:] = 0
        return logs, frames
