"""The base of what a stage measures."""

from collections.abc import Mapping
from typing import Any, Protocol, Self

import msgspec


class _Measured(Protocol):
    @property
    def metrics(self) -> Mapping[str, Any]: ...


class StageMetrics(msgspec.Struct, omit_defaults=True):
    """A job's `build` returns one, and its record holds it as JSON under the fields' names.

    A field that has its default is left out of the record.
    """

    @classmethod
    def of(cls, artifact: _Measured) -> Self:
        return msgspec.convert(artifact.metrics, cls)
