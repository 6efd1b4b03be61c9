"""Fetching a published model by its name."""

from pathlib import Path

from asrflow.acoustic.chatter import chatter_to
from asrflow.base.console import note
from asrflow.base.errors import UserError, first_line


def download(name: str, path: Path) -> None:
    note(f"Downloading {name} to {path}")
    with chatter_to(path.with_suffix(".log")):
        from nemo.collections.asr.models import ASRModel

        from asrflow.acoustic.model.model import save_nemo

        try:
            model = ASRModel.from_pretrained(name, map_location="cpu")
        # NeMo passes on whatever the hub's client raises.
        except Exception as error:
            raise UserError(
                f"{name} is no file, no artifact of this workspace, and could not be "
                f"downloaded ({first_line(error)}). With no network, give a .nemo file."
            ) from error
        save_nemo(model, path)
