"""Typed settings."""

from asrflow.base.settings import Settings


class ExportSettings(Settings):
    pass
