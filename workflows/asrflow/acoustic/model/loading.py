"""Restoring a `.nemo` file with one copy of its weights in memory, and none on disk."""

import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nemo.collections.asr.models import ASRModel
from nemo.core.connectors.save_restore_connector import SaveRestoreConnector
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from yaml import YAMLError

from asrflow.acoustic.model.ctc import find_device
from asrflow.acoustic.model.precision import has_bf16, is_large, make_products_bf16
from asrflow.acoustic.model.weights import stored_weights, weights_in
from asrflow.acoustic.model.wordpiece import offline_wordpiece
from asrflow.base.errors import first_line
from asrflow.io.nemo_file import WEIGHTS_FILE, unreadable

_DAMAGE = (OSError, EOFError, tarfile.TarError, YAMLError, KeyError, ValueError, RuntimeError)
_RANDOM_FILLS = (nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_)


def restore_nemo(nemo_path: Path, device: str, fast: bool, without: str | None = None) -> ASRModel:
    """If `fast`, a large encoder may multiply in bf16, and can then be neither saved nor traced.

    Weights whose names start with `without` stay unfilled.
    """
    place = find_device(device)
    connector = _Connector(nemo_path, fast and has_bf16(place), without)
    try:
        with offline_wordpiece(), _Unfilled():
            nemo = ASRModel.restore_from(
                str(nemo_path), map_location="cpu", save_restore_connector=connector
            )
    except _DAMAGE as error:
        raise unreadable(nemo_path, first_line(error)) from error
    if featurizer := getattr(nemo.preprocessor, "featurizer", None):
        featurizer.pad_to = 0
    return nemo.to(place).eval()


class _Unfilled(TorchFunctionMode):
    """New layers draw no random weights, so their memory is never touched."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return kwargs["tensor"] if func in _RANDOM_FILLS else func(*args, **kwargs or {})


class _Connector(SaveRestoreConnector):
    """NeMo's own unpacks the weights to a temporary folder, and loads them beside the model's."""

    def __init__(self, nemo_path: Path, in_bf16: bool, without: str | None) -> None:
        super().__init__()
        self._path, self._in_bf16, self._without = nemo_path, in_bf16, without

    def _filtered_tar_info(self, *arguments: Any, **options: Any) -> list[tarfile.TarInfo]:
        members = super()._filtered_tar_info(*arguments, **options)
        return [each for each in members if not each.name.endswith(WEIGHTS_FILE)]

    def _load_state_dict_from_disk(self, *_: Any, **__: Any) -> dict[str, Tensor]:
        return {}

    def load_instance_with_state_dict(self, instance: ASRModel, _: Any, strict: bool) -> None:
        if self._in_bf16 and is_large(instance.encoder):
            make_products_bf16(instance.encoder.layers)
        if not self._read_into(instance.state_dict()):
            instance.load_state_dict(weights_in(self._path), strict)
        instance._set_model_restore_state(is_being_restored=False)

    def _read_into(self, weights: dict[str, Tensor]) -> bool:
        """False if the file does not fit `weights`."""
        for name, stored in stored_weights(self._path):
            if name not in weights or (own := weights.pop(name)).shape != stored.shape:
                return False
            if not (self._without and name.startswith(self._without)):
                own.copy_(stored)
        return not weights
