"""`.nemo` files. A hybrid is of both families, and first of the CTC one."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from asrflow.acoustic.decoding.recogniser import Options, Recogniser
from asrflow.acoustic.families import Family
from asrflow.acoustic.model.info import ModelInfo

if TYPE_CHECKING:
    from asrflow.acoustic.model.ctc import CtcModel


def _info(path: Path) -> ModelInfo:
    return _read_info(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _read_info(path: Path, _modified: int) -> ModelInfo:
    """Finding the config in a compressed archive may take seconds."""
    return ModelInfo.of_file(path)


def _is_ctc(path: Path) -> bool:
    return path.is_file() and _info(path).decoder == "ctc"


def _is_transducer(path: Path) -> bool:
    return path.is_file() and (_info(path).decoder == "transducer" or _info(path).is_hybrid)


def load_model(path: Path, device: str) -> "CtcModel":
    from asrflow.acoustic.lean.model import LeanModel
    from asrflow.acoustic.model.ctc import find_device

    if find_device(device).type == "cpu" and (lean := LeanModel.open(path, _info(path))):
        return lean
    from asrflow.acoustic.model.model import AcousticModel

    return AcousticModel.restore(path, device, fast=True)


def _load_ctc(path: Path, device: str, options: Options) -> Recogniser:
    from asrflow.acoustic.decoding.ctc import CtcRecogniser

    return CtcRecogniser(load_model(path, device), options)


def _load_transducer(path: Path, device: str, options: Options) -> Recogniser:
    from asrflow.acoustic.decoding.transducer.recogniser import TransducerRecogniser

    return TransducerRecogniser(load_model(path, device), options)


FAMILIES = (
    Family(_is_ctc, _load_ctc, "ctc", has_searches=True, streams=True),
    Family(_is_transducer, _load_transducer, "transducer", has_searches=True, sure=0.9),
)
