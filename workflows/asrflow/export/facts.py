"""What the files around a graph need to know of its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from asrflow.acoustic.model.info import ModelInfo
from asrflow.export.heads import HEADS, Head
from asrflow.io.lookaheads import Lookahead

# NeMo's defaults, which are also the features that the ONNX clients compute.
STANDARD_FEATURES: dict[str, Any] = {
    "sample_rate": 16000,
    "window_size": 0.025,
    "window_stride": 0.01,
    "window": "hann",
    "n_fft": 512,
    "preemph": 0.97,
    "lowfreq": 0,
    "highfreq": None,
    "log": True,
    "mag_power": 2.0,
    "frame_splicing": 1,
    "normalize": "per_feature",
}


@dataclass(frozen=True)
class ModelFacts:
    model_class: str
    info: ModelInfo
    pieces: Sequence[str]
    """By id, without the blank."""
    subsampling_factor: int
    parameters: int
    longest_seconds: float | None
    """The longest audio that the graph's table of positions covers, if it has one."""

    @property
    def head(self) -> Head:
        return HEADS[str(self.info.decoder)]

    @property
    def features(self) -> dict[str, Any]:
        nemo_defaults = {**STANDARD_FEATURES, "window_size": 0.02, "features": 64}
        given = self.info.network["preprocessor"]
        features = {name: given.get(name, default) for name, default in nemo_defaults.items()}
        window = round(features["window_size"] * features["sample_rate"])
        features["n_fft"] = given.get("n_fft") or 1 << (window - 1).bit_length()
        if features["highfreq"] == features["sample_rate"] / 2:
            features["highfreq"] = None
        return features

    @property
    def ms_per_timestep(self) -> int:
        return round(1000 * self.features["window_stride"] * self.subsampling_factor)

    @property
    def lookahead(self) -> Lookahead | None:
        """The default of a cache-aware model, which is the one in its graphs."""
        return next(iter(self.info.lookaheads), None)

    @property
    def feature_summary(self) -> str:
        features = self.features
        return (
            f"{features['features']} log-mel bands at {features['sample_rate']} Hz, "
            f"{1000 * features['window_size']:g} ms windows every "
            f"{1000 * features['window_stride']:g} ms, normalize={features['normalize']}"
        )
