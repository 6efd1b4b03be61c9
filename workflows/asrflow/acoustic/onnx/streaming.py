"""A cache-aware model as a graph of one chunk, with the inputs and outputs of NeMo's own.

NeMo's graph has no cache for the subsampling: it reads overlapping windows, and drops a stream's
first frames. This one keeps that cache in further rows of `cache_last_time`, so its frames are
those of one pass over all audio.
"""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx.ctc import CtcGraph
from asrflow.acoustic.onnx.graph import run_graph, sherpa_metadata, write_symbols
from asrflow.acoustic.onnx.trace import writing_graph

_CACHES = ("cache_last_channel", "cache_last_time", "cache_last_channel_len")
_INPUTS = ("audio_signal", "length", *_CACHES)
_OUTPUTS = (
    *("logprobs", "encoded_lengths"),
    *("cache_last_channel_next", "cache_last_time_next", "cache_last_channel_next_len"),
)


class _ChunkStep(nn.Module):
    def __init__(self, model: AcousticModel) -> None:
        super().__init__()
        self.encoder, self.head = model.encoder, model.ctc_head
        self._factor, self._layers = model.subsampling_factor, len(model.layers)
        attention, convolution, _ = self.encoder.get_initial_cache_state()
        # Each strided convolution keeps the last frames of its input: [channels, frames, bands].
        self._kept, bands = [], model.nemo.cfg.encoder.feat_in
        for layer in filter(_is_strided, self.encoder.pre_encode.conv):
            self._kept.append((layer.in_channels, layer.kernel_size[0] - 1, bands))
            bands = bands // 2 + 1
        self._sizes, self._row = [*map(math.prod, self._kept)], tuple(convolution.shape[2:])
        self._rows = math.ceil(sum(self._sizes) / math.prod(self._row))
        self._spare = self._rows * math.prod(self._row) - sum(self._sizes)
        self.cache_shapes = {
            "cache_last_channel": (self._layers, *attention.shape[2:]),
            "cache_last_time": (self._layers + self._rows, *self._row),
        }

    def forward(
        self, features: Tensor, length: Tensor, attention: Tensor, time: Tensor, filled: Tensor
    ) -> tuple[Tensor, ...]:
        inputs, kept = self._subsample(features, time[:, self._layers :])
        outputs = self.encoder.forward_internal(
            inputs,
            torch.div(length + self._factor - 1, self._factor, rounding_mode="trunc"),
            attention.transpose(0, 1),
            time[:, : self._layers].transpose(0, 1),
            filled,
            bypass_pre_encode=True,
        )
        encoded, frames, attention, time, filled = self.encoder.streaming_post_process(outputs)
        time = torch.cat([time.transpose(0, 1), kept], dim=1)
        return self.head(encoder_output=encoded), frames, attention.transpose(0, 1), time, filled

    def _subsample(self, features: Tensor, packed: Tensor) -> tuple[Tensor, Tensor]:
        parts = packed.flatten(1)[:, : sum(self._sizes)].split(self._sizes, dim=1)
        past = (part.reshape(-1, *shape) for part, shape in zip(parts, self._kept, strict=True))
        x, kept = features.transpose(1, 2)[:, None], []
        for layer in self.encoder.pre_encode.conv:
            if not _is_strided(layer):
                x = layer(x)
                continue
            x, reach = torch.cat([next(past), x], dim=2), layer.kernel_size[0] - 1
            kept.append(x[:, :, -reach:].flatten(1))
            # The layer's own `forward` would pad the time too.
            x = nn.Conv2d.forward(layer, functional.pad(x, (reach, layer.stride[1] - 1)))
        packed = functional.pad(torch.cat(kept, dim=1), (0, self._spare))
        inputs = self.encoder.pre_encode.out(x.transpose(1, 2).flatten(2))
        return inputs, packed.reshape(-1, self._rows, *self._row)


def _is_strided(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.stride[0] > 1


class ChunkGraph(CtcGraph):
    MAIN = "onnx-streaming/model.onnx"

    @classmethod
    @torch.no_grad()
    def write(cls, model: AcousticModel, folder: Path, opset: int) -> None:
        assert model.lookahead is not None
        step, frames = _ChunkStep(model).eval(), model.lookahead.chunk_frames
        window = frames * model.subsampling_factor
        metadata = sherpa_metadata(model, window_size=window, chunk_shift=window)
        for name, shape in step.cache_shapes.items():
            metadata |= {f"{name}_dim{axis}": size for axis, size in enumerate(shape, 1)}
        # The table of positions goes into the graph, and a chunk needs little of it.
        del model.encoder.pos_enc.pe
        model.encoder.set_max_audio_length(model.lookahead.left + frames)
        example = (
            torch.zeros(2, model.nemo.cfg.encoder.feat_in, window),
            torch.tensor([window, window]),
            *(torch.zeros(2, *shape) for shape in step.cache_shapes.values()),
            torch.tensor([0, frames]),
        )
        with writing_graph(folder / cls.MAIN, opset, metadata) as traced:
            torch.onnx.export(
                step,
                example,
                traced,
                input_names=_INPUTS,
                output_names=_OUTPUTS,
                dynamic_axes={name: {0: "batch"} for name in (*_INPUTS, *_OUTPUTS)},
                opset_version=opset,
                dynamo=False,
            )
        write_symbols(model, (folder / cls.MAIN).with_name("tokens.txt"))

    def run(self, features: Tensor, lengths: Tensor) -> Tensor:
        """The whole chunks of the features, with the sizes that a client finds in the metadata."""
        sizes, count = self._main.get_modelmeta().custom_metadata_map, len(features)
        window, parts = int(sizes["window_size"]), []
        caches = [
            torch.zeros(count, *(int(sizes[f"{name}_dim{axis}"]) for axis in (1, 2, 3)))
            for name in _CACHES[:2]
        ] + [torch.zeros(count, dtype=torch.int64)]
        for chunk in features.unfold(-1, window, window).unbind(2):
            inputs = (chunk, torch.full([count], window), *caches)
            log_probs, _, *caches = run_graph(self._main, *inputs)
            parts.append(log_probs)
        return torch.cat(parts, dim=1)
