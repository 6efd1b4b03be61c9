"""Typed settings."""

from asrflow.base.settings import Settings


class CorpusSettings(Settings):
    pass


class ShardSettings(Settings):
    pass
