"""Typed settings."""

from asrflow.base.settings import Settings


class DecodingSettings(Settings):
    pass


class LmSettings(Settings):
    pass
