"""Typed settings."""

from asrflow.base.settings import Settings


class TextSettings(Settings):
    pass
