"""Typed settings."""

from asrflow.base.settings import Settings


class TokenizerSettings(Settings):
    pass
