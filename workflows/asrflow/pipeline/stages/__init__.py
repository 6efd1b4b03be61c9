"""One module a stage, each with `prepare(run) -> Job` and `summarise(artifact) -> None`."""

from importlib import import_module
from types import ModuleType

STAGES = ("merge", "shard", "tokenizer", "train", "lm", "evaluate", "export")


def stage_module(stage: str) -> ModuleType:
    return import_module(f"{__name__}.{stage}")
