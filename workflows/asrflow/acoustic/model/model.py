"""Building, saving and restoring NeMo's models."""

import tarfile
from pathlib import Path
from typing import Any

import torch
from nemo.collections.asr.models import ASRModel, EncDecCTCModel, EncDecCTCModelBPE
from omegaconf import OmegaConf
from yaml import YAMLError

from asrflow.acoustic.model.wordpiece import offline_wordpiece
from asrflow.base.errors import UserError, first_line
from asrflow.base.files import replacing
from asrflow.base.nemo_file import unreadable
from asrflow.base.rows import SAMPLE_RATE
from asrflow.tokenizer.loading import load_tokenizer


def build_model(network: dict[str, Any], tokenizer_folder: Path) -> EncDecCTCModelBPE:
    """A model with fresh weights, from NeMo's `preprocessor`, `spec_augment` and `encoder`."""
    no_data = {"manifest_filepath": None, "sample_rate": SAMPLE_RATE, "batch_size": 16}
    config = {
        "sample_rate": SAMPLE_RATE,
        "ctc_reduction": "mean_batch",
        "tokenizer": {
            "dir": str(tokenizer_folder).replace("${", r"\${"),
            "type": load_tokenizer(tokenizer_folder).nemo_type,
        },
        **network,
        "decoder": {
            "_target_": "nemo.collections.asr.modules.ConvASRDecoder",
            "feat_in": None,
            "num_classes": -1,
            "vocabulary": [],
        },
        # NeMo's `transcribe` and its fine-tuning scripts expect these sections.
        "train_ds": no_data | {"shuffle": True},
        "validation_ds": no_data | {"shuffle": False},
    }
    with offline_wordpiece():
        return EncDecCTCModelBPE(OmegaConf.create(config))


def save_model(model: EncDecCTCModel, path: Path) -> None:
    with replacing(path) as scratch:
        # `save_to` would write on global rank 0 alone, which NeMo guesses from the environment.
        model._save_restore_connector.save_to(model, str(scratch))


def restore_model(nemo_path: Path, device: str | torch.device = "cpu") -> EncDecCTCModel:
    """Any `.nemo` file with a CTC output, a hybrid model's too, ready for inference."""
    try:
        with offline_wordpiece():
            model = ASRModel.restore_from(str(nemo_path), map_location=torch.device(device))
    except (
        OSError,
        EOFError,
        tarfile.TarError,
        YAMLError,
        KeyError,
        ValueError,
        RuntimeError,
    ) as error:
        raise unreadable(nemo_path, first_line(error)) from error
    if not isinstance(model, EncDecCTCModel) and not hasattr(model, "ctc_decoder"):
        raise UserError(f"{nemo_path} holds a {type(model).__name__}; a CTC model is needed.")
    return model.eval()
