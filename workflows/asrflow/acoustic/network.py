"""NeMo's own config for a network: from typed settings, or from a `.nemo` file."""

import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

from omegaconf import OmegaConf

from asrflow.acoustic.settings import ModelSettings
from asrflow.base.errors import UserError, first_line
from asrflow.base.manifest import SAMPLE_RATE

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
    try:
        with tarfile.open(nemo_path) as archive:
            name = "model_config.yaml"
            member = next((m for m in archive if PurePosixPath(m.name).name == name), None)
            file = member and archive.extractfile(member)
            if not file:
                raise tarfile.TarError(f"it has no {name}")
            config: Any = OmegaConf.create(file.read().decode())
    except (OSError, EOFError, tarfile.TarError) as error:
        raise UserError(
            f"{nemo_path} cannot be read as a .nemo file ({first_line(error)}). "
            "Check the path, or copy the file again."
        ) from error
    return {
        section: OmegaConf.to_container(config[section], resolve=section != "decoder")
        for section in ("preprocessor", "encoder", "decoder")
        if section in config
    }
