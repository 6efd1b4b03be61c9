"""The CTC side of a hybrid as a plain CTC model, which is the form that Riva takes."""

import io
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from omegaconf import OmegaConf

from asrflow.acoustic.model.weights import weights_in
from asrflow.io.nemo_file import CONFIG_FILE, WEIGHTS_FILE, open_nemo

_MODELS = "nemo.collections.asr.models"
_OF_THE_TRANSDUCER = ("decoder", "joint", "decoding", "loss", "model_defaults")


def write_ctc_side(hybrid: Path, target: Path) -> None:
    replaced = {CONFIG_FILE: _config(hybrid), WEIGHTS_FILE: _weights(hybrid)}
    with tarfile.open(hybrid) as original, tarfile.open(target, "w") as copy:
        for member in filter(tarfile.TarInfo.isfile, original):
            content = original.extractfile(member)
            if new := replaced.get(PurePosixPath(member.name).name):
                content, member.size = io.BytesIO(new), len(new)
            copy.addfile(member, content)


def _config(hybrid: Path) -> bytes:
    with open_nemo(hybrid) as archive:
        stored = OmegaConf.create(archive.read(CONFIG_FILE).decode())
    config: Any = OmegaConf.to_container(stored, resolve=True)
    ctc = config.pop("aux_ctc")
    config = {name: value for name, value in config.items() if name not in _OF_THE_TRANSDUCER}
    config |= {name: ctc[name] for name in ("decoder", "decoding") if name in ctc}
    config["target"] = f"{_MODELS}.EncDecCTCModel{'BPE' if 'tokenizer' in config else ''}"
    return OmegaConf.to_yaml(config).encode()


def _weights(hybrid: Path) -> bytes:
    weights = {
        name.removeprefix("ctc_"): weight
        for name, weight in weights_in(hybrid).items()
        if name.startswith(("preprocessor.", "encoder.", "ctc_decoder."))
    }
    torch.save(weights, content := io.BytesIO())
    return content.getvalue()
