"""`.nemo` files. A hybrid is run through its CTC head."""

from functools import lru_cache
from pathlib import Path

from asrflow.acoustic.decoding.recogniser import Options, Recogniser
from asrflow.acoustic.families import Family
from asrflow.acoustic.model.info import ModelInfo


def _decoder_of(path: Path) -> str | None:
    return _read_decoder(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _read_decoder(path: Path, _modified: int) -> str | None:
    """Finding the config in a compressed archive may take seconds."""
    return ModelInfo.of_file(path).decoder


def _load_ctc(path: Path, device: str, options: Options) -> Recogniser:
    from asrflow.acoustic.decoding.ctc import CtcRecogniser
    from asrflow.acoustic.model.model import AcousticModel

    return CtcRecogniser(AcousticModel.restore(path, device), options)


def _load_transducer(path: Path, device: str, options: Options) -> Recogniser:
    from asrflow.acoustic.model.model import AcousticModel, restore_nemo
    from asrflow.acoustic.model.transducer import Transducer

    return Transducer(AcousticModel(restore_nemo(path, device)), options)


FAMILIES = (
    Family(
        lambda path: _decoder_of(path) == "ctc",
        _load_ctc,
        has_frames=True,
        has_searches=True,
        streams=True,
    ),
    Family(lambda path: _decoder_of(path) == "transducer", _load_transducer, only_as_parent=True),
)
