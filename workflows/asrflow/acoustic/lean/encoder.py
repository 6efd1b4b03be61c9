"""NeMo's `ConformerEncoder` with its preprocessor, for inference on whole rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from asrflow.acoustic.layers.attention import Attention, full_attention, local_attention
from asrflow.acoustic.layers.convolutions import depthwise_convolution, subsampling
from asrflow.acoustic.layers.features import LogMel
from asrflow.acoustic.lean.weights import Weights
from asrflow.acoustic.model.config import MODULES
from asrflow.io.rows import SAMPLE_RATE

# The subsampling's outputs are a hundred times the audio's size, and a batch's would fill no cache.
_SAMPLES_SUBSAMPLED_AT_ONCE = 10 * SAMPLE_RATE
_BATCH_NORM_EPSILON = 1e-5
# For each key of NeMo's config, the values that are computed here. A key that is not listed, as
# any of a later NeMo, sends the model to NeMo.
_ANY = None
_KNOWN: dict[str, dict[str, Sequence[Any] | None]] = {
    "preprocessor": {
        "_target_": [f"{MODULES}.AudioToMelSpectrogramPreprocessor"],
        "sample_rate": [SAMPLE_RATE],
        "window_stride": [0.01],
        "normalize": ["per_feature"],
        "preemph": [0.97],
        "log": [True],
        "frame_splicing": [1],
        "pad_value": [0],
        "stft_conv": [False],
        # The file's window and filters hold the first four.
        **dict.fromkeys(("window", "window_size", "n_fft", "features", "dither", "pad_to"), _ANY),
    },
    "encoder": {
        "_target_": [f"{MODULES}.ConformerEncoder"],
        "feat_out": [-1],
        "subsampling": ["striding", "dw_striding"],
        "subsampling_factor": [2, 4, 8],
        "causal_downsampling": [False],
        "reduction": [None],
        "self_attention_model": ["rel_pos"],
        "att_context_style": ["regular"],
        "untie_biases": [True],
        "conv_norm_type": ["batch_norm"],
        "conv_context_size": [None],
        **dict.fromkeys(
            (
                *("feat_in", "n_layers", "d_model", "n_heads", "ff_expansion_factor", "use_bias"),
                *("subsampling_conv_channels", "conv_kernel_size", "att_context_size", "xscaling"),
                *("reduction_position", "reduction_factor", "pos_emb_max_len"),
                *("dropout", "dropout_pre_encoder", "dropout_emb", "dropout_att"),
                *(f"stochastic_depth_{name}" for name in ("drop_prob", "mode", "start_layer")),
            ),
            _ANY,
        ),
    },
}


def is_usual(network: Mapping[str, Mapping[str, Any]]) -> bool:
    context = network.get("encoder", {}).get("att_context_size") or [-1, -1]
    return (
        network.keys() == _KNOWN.keys()
        and all(
            name in known and (known[name] is _ANY or value in (known[name] or ()))
            for section, known in _KNOWN.items()
            for name, value in network[section].items()
        )
        and (context == [-1, -1] or all(isinstance(side, int) and side >= 0 for side in context))
    )


class Encoder:
    def __init__(self, config: Mapping[str, Any], weights: Weights) -> None:
        window, [filters] = (weights.take(f"preprocessor.featurizer.{n}") for n in ("window", "fb"))
        self._features = LogMel(
            window, filters, 2 * (filters.shape[1] - 1), 160, 0.97, 2**-24, True
        )
        self._convolutions = _subsampling_layers(weights.within("encoder.pre_encode.conv"))
        self._projection, self._dtype = weights.linear("encoder.pre_encode.out"), weights.dtype
        self._scale = math.sqrt(config["d_model"]) if config.get("xscaling", True) else 1.0
        left, right = config.get("att_context_size") or (-1, -1)
        self.layers = [
            _Layer(weights, f"encoder.layers.{index}", (left, right) if left >= 0 else None)
            for index in range(config["n_layers"])
        ]
        self.samples_per_frame = self._features.hop * config.get("subsampling_factor", 4)

    @torch.no_grad()
    def __call__(self, clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """[rows, frames, width], and each row's frames."""
        count = max(1, _SAMPLES_SUBSAMPLED_AT_ONCE // max(map(len, clips)))
        parts = (clips[start : start + count] for start in range(0, len(clips), count))
        rows = [row for part in parts for row in self._subsampled(part)]
        x = self._projection(pad_sequence(rows, batch_first=True).float()).mul_(self._scale)
        frames = torch.tensor([*map(len, rows)])
        is_padding = torch.arange(x.shape[1]) >= frames[:, None]
        positions = _positions(*x.shape[1:]).to(self._dtype)
        for layer in self.layers:
            x = layer(x, is_padding, positions)
        return x, frames

    def _subsampled(self, clips: Sequence[Tensor]) -> list[Tensor]:
        audio, samples = pad_sequence([*clips], batch_first=True), torch.tensor([*map(len, clips)])
        x, frames = subsampling(self._convolutions, *self._features(audio, samples))
        return [row[:n] for row, n in zip(x.transpose(1, 2).flatten(2), frames, strict=True)]


def _subsampling_layers(weights: dict[str, Tensor]) -> nn.Sequential:
    """The weights are numbered by their places, and each gap is a ReLU."""
    places = [int(name.partition(".")[0]) for name in weights]
    layers = nn.Sequential(*(nn.ReLU(inplace=True) for _ in range(max(places) + 2)))
    for place in set(places):
        channels, inputs, size, _ = weights[f"{place}.weight"].shape
        groups = channels if place and inputs == 1 else 1
        shape = inputs * groups, channels, size, 2 if size > 1 else 1, size // 2
        layers[place] = nn.Conv2d(*shape, groups=groups)
    layers.load_state_dict(weights)
    return layers


def _positions(frames: int, width: int) -> Tensor:
    """Sinusoids of each offset, from `frames - 1` down to its negative."""
    speeds = torch.exp(torch.arange(0, width, 2) * (-math.log(10_000) / width))
    angles = torch.arange(frames - 1, -frames, -1)[:, None] * speeds
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class _Layer:
    """The products may be in bf16. The sum that runs through the layers is in float32."""

    def __init__(self, weights: Weights, name: str, reach: tuple[int, int] | None) -> None:
        self._reach = reach
        self._feed_forwards = [
            (
                weights.norm(f"{name}.norm_feed_forward{n}"),
                weights.product(f"{name}.feed_forward{n}.linear1", "swish"),
                weights.product(f"{name}.feed_forward{n}.linear2"),
            )
            for n in (1, 2)
        ]
        self._norms = [weights.norm(f"{name}.norm_{n}") for n in ("self_att", "conv", "out")]
        q, k, v, pos, out = (
            weights.product(f"{name}.self_attn.linear_{n}") for n in ("q", "k", "v", "pos", "out")
        )
        u_bias, v_bias = (
            weights.take(f"{name}.self_attn.pos_bias_{n}").to(weights.dtype) for n in "uv"
        )
        self._attention = Attention(q, k, v, pos, out, u_bias, v_bias)
        self._pointwise = [weights.product(f"{name}.conv.pointwise_conv{n}") for n in (1, 2)]
        # Batch norm becomes a part of the convolution before it.
        taps, bias = weights.pair(f"{name}.conv.depthwise_conv")
        norm = weights.within(f"{name}.conv.batch_norm")
        gain = norm["weight"] / (norm["running_var"] + _BATCH_NORM_EPSILON).sqrt()
        shift = norm["bias"] + gain * ((0 if bias is None else bias) - norm["running_mean"])
        self._depthwise = taps * gain[:, None, None], shift, taps.shape[2] // 2

    def __call__(self, x: Tensor, is_padding: Tensor, positions: Tensor) -> Tensor:
        before_attention, before_convolution, last = self._norms
        self._add_feed_forward(x, 0)
        inputs = self._attention, before_attention(x).to(positions.dtype), is_padding, positions
        x += local_attention(*inputs, self._reach) if self._reach else full_attention(*inputs)
        gated = functional.glu(self._pointwise[0](before_convolution(x)))
        mixed = depthwise_convolution(gated.float() * ~is_padding[:, :, None], *self._depthwise)
        x += self._pointwise[1](functional.silu(mixed))
        self._add_feed_forward(x, 1)
        return last(x)

    def _add_feed_forward(self, x: Tensor, index: int) -> None:
        norm, widen, narrow = self._feed_forwards[index]
        x.add_(narrow(widen(norm(x))), alpha=0.5)
