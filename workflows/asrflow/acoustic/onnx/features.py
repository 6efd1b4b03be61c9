"""A model's features as plain arrays, from which a client computes them with numpy alone."""

from typing import Any

import numpy as np
import torch

from asrflow.acoustic.model.model import AcousticModel


def feature_arrays(model: AcousticModel) -> dict[str, Any] | None:
    """None for features other than log-mel bands, plain or normalised band by band."""
    source = getattr(model.nemo.preprocessor, "featurizer", None)
    if type(source).__name__ != "FilterbankFeatures" or source is None or source.window is None:
        return None
    kind = (source.log, source.log_zero_guard_type, source.frame_splicing, source.exact_pad)
    is_plain = source.normalize in (None, False, "NA", "None")
    if kind != (True, "add", 1, False) or not (is_plain or source.normalize == "per_feature"):
        return None
    margin = source.n_fft - source.win_length
    return {
        "rate": source.sample_rate,
        "hop": source.hop_length,
        "preemphasis": source.preemph or 0.0,
        "window": np.pad(source.window.numpy(), (margin // 2, margin - margin // 2)),
        "power": source.mag_power,
        "filters": source.fb[0].numpy(),
        "floor": source.log_zero_guard_value_fn(torch.zeros(1)),
        "normalise": not is_plain,
    }
