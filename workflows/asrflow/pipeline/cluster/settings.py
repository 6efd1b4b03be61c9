"""Typed settings."""

from asrflow.base.settings import Settings


class SlurmSettings(Settings):
    pass
