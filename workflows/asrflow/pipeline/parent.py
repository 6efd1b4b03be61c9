"""The model that `init_from` names: a `.nemo` file, a REF or a hub name."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrflow.acoustic.model.config import config_in_nemo
from asrflow.base.errors import UserError
from asrflow.base.files import digest_file
from asrflow.base.rows import SAMPLE_RATE
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact
from asrflow.store.refs import resolve

# Hugging Face's `owner/name`, or a name in NeMo's own catalogue.
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|stt_\w+")


@dataclass(frozen=True)
class Parent:
    path: Path
    digest: str
    nemo_config: dict[str, Any]
    artifact: Artifact | None


def find_parent(run: Run, ref: str) -> Parent:
    path, artifact = Path(ref).expanduser().absolute(), None
    if not path.is_file():
        if ref.endswith(".nemo"):
            raise UserError(f"init_from: {path} does not exist.")
        try:
            artifact = resolve(run.store, ref, "train")
            path = artifact.path / "model.nemo"
        except UserError:
            if not _HUB_NAME.fullmatch(ref) or ref.startswith("train/") or path.exists():
                raise
            path = _from_hub(ref, run.cache_dir / "hub" / f"{ref.replace('/', '--')}.nemo")
    config = config_in_nemo(path)
    modules = [config.get(part, {}).get("_target_", "none") for part in ("encoder", "decoder")]
    modules = [module.rpartition(".")[2] for module in modules]
    rate = config.get("preprocessor", {}).get("sample_rate", SAMPLE_RATE)
    if modules != ["ConformerEncoder", "ConvASRDecoder"] or rate != SAMPLE_RATE:
        raise UserError(
            f"init_from={ref} has encoder {modules[0]} and decoder {modules[1]}, at {rate} Hz. "
            f"Only Conformer-CTC and FastConformer-CTC models for {SAMPLE_RATE} Hz can be tuned."
        )
    digest = artifact.digest("model.nemo") if artifact else digest_file(path)
    return Parent(path, digest, config, artifact)


def _from_hub(name: str, path: Path) -> Path:
    """Fetched once, before any rank starts, since compute nodes may have no network."""
    if not path.exists():
        from asrflow.acoustic.model.hub import download

        download(name, path)
    return path
