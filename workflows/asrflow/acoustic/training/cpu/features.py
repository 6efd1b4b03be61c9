"""NeMo's log-mel features, in fewer passes over memory."""

import torch
from nemo.collections.asr.parts.preprocessing.features import CONSTANT as LEAST_DEVIATION
from torch import nn
from torch.nn import functional

from asrflow.acoustic.training.cpu.pools import noise


def has_plain_features(layer: nn.Module) -> bool:
    return (
        layer.stft_pad_amount is None
        and layer.preemph is not None
        and not (layer.use_grads or layer.nb_augmentation_prob or layer.pad_to or layer.pad_value)
        and (layer.mag_power, layer.frame_splicing) == (2, 1)
        and layer.log
        and layer.log_zero_guard_type == "add"
        and layer.normalize in ("per_feature", "NA")
    )


@torch.no_grad()
def log_mel_features(
    layer: nn.Module, audio: torch.Tensor, samples: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    if layer.dither:
        audio = torch.add(audio, noise(audio), alpha=layer.dither)
    margin = layer.n_fft // 2
    signal = functional.pad(audio, (margin, margin))
    signal[:, margin + 1 : -margin].sub_(audio[:, :-1], alpha=layer.preemph)
    for row, length in enumerate(samples.tolist()):
        signal[row, margin + length :] = 0
    spare = layer.n_fft - layer.win_length
    window = functional.pad(layer.window.float(), (spare // 2, spare - spare // 2))
    with torch.autocast("cpu", enabled=False):
        spectrum = torch.fft.rfft(signal.unfold(1, layer.n_fft, layer.hop_length) * window)
        power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
        mels = power @ layer.fb[0].T
    logs = mels.add_(layer.log_zero_guard_value_fn(mels)).log_()
    frames = layer.get_seq_len(samples)
    for row, length in zip(logs, frames.tolist(), strict=True):
        if layer.normalize == "per_feature":
            valid = row[:length]
            valid -= valid.mean(0)
            valid /= (valid.square().sum(0) / max(1, length - 1)).sqrt_() + LEAST_DEVIATION
        row[length:] = 0
    return logs.mT, frames
