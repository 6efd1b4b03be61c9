"""`augment.distortion`: other voices, paces and rooms, imitated on the features."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# Standard deviations at a strength of 1, and the distance between independent draws.
_TIME_SHIFT_FRAMES, _FRAMES_A_SHIFT = 4, 40
_HIGHEST_BAND_SHIFT, _SHIFTS_OVER_THE_BANDS = 0.025, 5
_GAIN, _FRAMES_A_GAIN, _GAINS_OVER_THE_BANDS = 0.3, 30, 6
_LOUDEST_BABBLE = 0.4


def distorted(
    features: Tensor, lengths: Tensor, strength: float, keeps_time: bool = False
) -> Tensor:
    """[rows, bands, frames] around a mean of 0. Each row keeps its length and its two ends."""
    rows, bands, frames = features.shape
    x, device = features.float(), features.device

    def smooth_noise(draws: tuple[int, int], size: tuple[int, int]) -> Tensor:
        knots = strength * torch.randn(rows, 1, *draws, device=device)
        return functional.interpolate(knots, size, mode="bilinear", align_corners=True)[:, 0]

    time, last = torch.arange(frames, device=device), lengths[:, None, None] - 1
    freedom = (torch.minimum(time, last - time) / (_FRAMES_A_SHIFT / 2)).clamp(0, 1)
    shift = _TIME_SHIFT_FRAMES * smooth_noise((1, frames // _FRAMES_A_SHIFT + 2), (1, frames))
    when = (time + freedom * shift * (not keeps_time)).clamp(min=0).minimum(last) / max(
        1, frames - 1
    )
    stretch = 1 + _HIGHEST_BAND_SHIFT * smooth_noise((_SHIFTS_OVER_THE_BANDS, 1), (bands, 1))
    where = torch.linspace(0, 1, bands, device=device)[:, None] * stretch
    grid = torch.stack(torch.broadcast_tensors(2 * when - 1, 2 * where - 1), -1)
    x = functional.grid_sample(x[:, None], grid, padding_mode="border", align_corners=True)[:, 0]

    x += _GAIN * smooth_noise((_GAINS_OVER_THE_BANDS, frames // _FRAMES_A_GAIN + 2), x.shape[1:])
    # Backwards, the next row sounds like speech and says nothing.
    babble = strength * _LOUDEST_BABBLE * torch.rand(rows, 1, 1, device=device)
    x = (x + babble * x.roll(1, 0).flip(2)) / (1 + babble.square()).sqrt()
    return x.where(time <= last, features)


@contextmanager
def distorting(masks: nn.Module, strength: float, mean: float, keeps_time: bool) -> Iterator[None]:
    """`masks` is NeMo's SpecAugment, so the distortion starts at the same step."""

    def distort(_masks: nn.Module, _: tuple[()], inputs: dict[str, Any]) -> Any:
        centred = distorted(inputs["input_spec"] - mean, inputs["length"], strength, keeps_time)
        return (), inputs | {"input_spec": centred + mean}

    with masks.register_forward_pre_hook(distort, with_kwargs=True):
        yield
