"""The kinds of model that transcribe. Each module here lists its own as `FAMILIES`.

None of them imports torch until a model is opened.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from asrflow.acoustic.decoding.recogniser import Options, Recogniser
from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.errors import UserError


@dataclass(frozen=True)
class Family:
    holds: Callable[[Path], bool]
    """Whether this file or folder is one, told without reading its weights."""
    load: Callable[[Path, str, Options], Recogniser]
    """Onto a device."""
    head: str | None = None
    """As `decoding.head` names it. The `Recogniser` of a `ctc` one has `frames`."""
    has_searches: bool = False
    streams: bool = False
    """Whether it has `spell` and `searches`; and `stream`."""
    sure: float = 0.85
    """The confidence from which its transcript of a clip is seldom wrong."""


def family_of(path: Path, head: str = "auto") -> Family:
    holding = None
    for holding in filter(lambda family: family.holds(path), _families()):
        if head == "auto" or head == holding.head:
            return holding
        if holding.head != "ctc":
            break
    if holding:
        raise UserError(f"decoding.head={head}, but the model has none. Set decoding.head=auto.")
    ModelInfo.of_file(path).require_decoder(str(path))
    raise UserError(f"{path} is no model that asrflow can run. Name a .nemo file.")


def open_recogniser(path: Path, devices: Sequence[str], options: Options) -> Recogniser:
    """On the first device, with a replica on each of the others."""
    load = family_of(path, options.head).load
    recogniser, *recogniser.replicas = (load(path, device, options) for device in devices)
    recogniser.set_mode(options.streaming, options.lookahead_ms)
    return recogniser


def _families() -> Iterator[Family]:
    # NeMo's come last, since they take any file for a `.nemo` file and say why it is none.
    for name in sorted((found.name for found in iter_modules(__path__)), key="nemo".__eq__):
        yield from import_module(f"{__name__}.{name}").FAMILIES
