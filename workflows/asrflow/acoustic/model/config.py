"""NeMo's own config for a network: from typed settings, or from a `.nemo` file."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from asrflow.acoustic.settings import ModelSettings
from asrflow.base.nemo_file import CONFIG_FILE, open_nemo
from asrflow.base.rows import SAMPLE_RATE

_MODULES = "nemo.collections.asr.modules"


def network_config(model: ModelSettings) -> dict[str, Any]:
    settings = model.keyed()
    return {
        "preprocessor": {
            "_target_": f"{_MODULES}.AudioToMelSpectrogramPreprocessor",
            "sample_rate": SAMPLE_RATE,
            "window_size": 0.025,
            "window_stride": 0.01,
            "window": "hann",
            "n_fft": 512,
            "log": True,
            "frame_splicing": 1,
            "pad_to": 0,
            "pad_value": 0.0,
            **settings["preprocessor"],
        },
        "spec_augment": {
            "_target_": f"{_MODULES}.SpectrogramAugmentation",
            **settings["spec_augment"],
        },
        "encoder": {
            "_target_": f"{_MODULES}.ConformerEncoder",
            "feat_in": model.preprocessor.features,
            "feat_out": -1,
            "pos_emb_max_len": 5000,
            **settings["encoder"],
        },
    }


def config_in_nemo(nemo_path: Path) -> dict[str, Any]:
    """The `preprocessor`, `encoder` and `decoder` of a `.nemo` file, read without NeMo."""
    with open_nemo(nemo_path) as archive:
        config: Any = OmegaConf.create(archive.read(CONFIG_FILE).decode())
    return {
        section: OmegaConf.to_container(config[section], resolve=section != "decoder")
        for section in ("preprocessor", "encoder", "decoder")
        if section in config
    }
