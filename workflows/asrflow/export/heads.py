"""How each head's export is served and loaded. Its graphs are in `acoustic/onnx/`."""

from collections.abc import Mapping
from dataclasses import dataclass

Options = Mapping[str, object]
# In `riva-build`'s flag syntax, such an option takes no value.
SWITCH = "switch"


@dataclass(frozen=True, kw_only=True)
class Head:
    name: str
    riva_format: str
    """nemo2riva's. A `.riva` file can be written only for `onnx`."""
    decoders: Mapping[str, Options]
    """Riva's options for each `export.decoder` that there is."""
    windows: Mapping[str, tuple[int, int]]
    """NVIDIA's chunk and padding for each of Riva's modes, in milliseconds."""
    modes: Mapping[str, Options]
    streams: bool
    """Whether asrflow can decode it chunk by chunk, in its scores and in a graph."""
    sherpa_loader: str
    """The call that loads the folder, without its last argument."""


CTC = Head(
    name="CTC",
    riva_format="onnx",
    decoders={
        "greedy": {"decoder": "greedy", "greedy_decoder.asr_model_delay": -1},
        "flashlight": {
            "decoder": "flashlight",
            "flashlight_decoder.asr_model_delay": -1,
            "flashlight_decoder.num_tokenization": 1,
        },
    },
    windows={"streaming": (160, 1920), "offline": (4800, 1600)},
    modes={
        "streaming": {"endpointing.residue_blanks_at_start": -2},
        "offline": {
            "endpointing.residue_blanks_at_start": -2,
            "max_batch_size": 16,
            "featurizer.max_batch_size": 512,
            "featurizer.max_execution_batch_size": 512,
        },
    },
    streams=True,
    sherpa_loader='from_nemo_ctc(\n    "onnx/model.onnx", "onnx/tokens.txt",',
)
TRANSDUCER = Head(
    name="transducer",
    riva_format="nemo",
    decoders={"greedy": {"decoder": "nemo"}},
    windows={"streaming": (160, 1920), "offline": (8000, 0)},
    modes={
        "streaming": {"nemo_decoder.use_stateful_decoding": SWITCH},
        "offline": {
            "endpointing_type": "niva",
            "endpointing.stop_history": 0,
            "max_batch_size": 128,
            "nn.opt_batch_size": 128,
            "featurizer.max_batch_size": 256,
            "featurizer.max_execution_batch_size": 256,
        },
    },
    streams=False,
    sherpa_loader=(
        'from_transducer(\n    "sherpa-onnx/encoder.onnx", "sherpa-onnx/decoder.onnx", '
        '"sherpa-onnx/joiner.onnx",\n    "sherpa-onnx/tokens.txt", model_type="nemo_transducer",'
    ),
)
HEADS = {"ctc": CTC, "transducer": TRANSDUCER}
