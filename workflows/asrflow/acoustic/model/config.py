"""NeMo's own config for a network, from typed settings."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from asrflow.acoustic.settings import ModelSettings
from asrflow.io.rows import SAMPLE_RATE
from asrflow.tokenizer.loading import load_tokenizer

MODULES = "nemo.collections.asr.modules"


def network_config(model: ModelSettings) -> dict[str, Any]:
    settings = model.keyed()
    return {
        "preprocessor": {
            "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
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
            "_target_": f"{MODULES}.SpectrogramAugmentation",
            **settings["spec_augment"],
        },
        "encoder": {
            "_target_": f"{MODULES}.ConformerEncoder",
            "feat_in": model.preprocessor.features,
            "feat_out": -1,
            "pos_emb_max_len": 5000,
            **settings["encoder"],
        },
    }


def model_config(sections: dict[str, Any], tokenizer_folder: Path) -> DictConfig:
    """The sections of a network and of its head, with those that every model has."""
    no_data = {"manifest_filepath": None, "sample_rate": SAMPLE_RATE, "batch_size": 16}
    config = {
        "sample_rate": SAMPLE_RATE,
        "tokenizer": {
            "dir": str(tokenizer_folder).replace("${", r"\${"),
            "type": load_tokenizer(tokenizer_folder).nemo_type,
        },
        **sections,
        # NeMo's `transcribe` and its fine-tuning scripts expect these sections.
        "train_ds": no_data | {"shuffle": True},
        "validation_ds": no_data | {"shuffle": False},
    }
    return OmegaConf.create(config)
