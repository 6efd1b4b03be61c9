"""What a stage command is asked to do, whatever config it is then given."""

from collections.abc import Callable
from dataclasses import dataclass

from asrflow.config.schema import Config
from asrflow.pipeline.run import NotBuilt, Run

TARGETS = {
    "merge": ("merge",),
    "shard": ("shard",),
    "tokenizer": ("tokenizer",),
    "train": ("train", "evaluate"),
    "run": ("train", "lm", "evaluate", "export"),
}


def command_overrides(command: str) -> list[str]:
    """What goes before the user's overrides: the command's own file in `conf/command/`."""
    return [f"command={command}"] if command in ("run", "shard") else []


def unpinned_run(config: Config, overrides: list[str]) -> Run:
    return Run(config)


@dataclass(frozen=True)
class Work:
    targets: tuple[str, ...]
    make_run: Callable[[Config, list[str]], Run] = unpinned_run
    """From a config and the overrides that gave it. A sweep pickles it for its trials."""

    def complete(self, run: Run) -> Run:
        for stage in self.targets:
            run.need(stage)
        return run

    def is_finished(self, run: Run) -> bool:
        """Whether the store has it all, which `run.results` then holds. Builds nothing."""
        run.only_looking = True
        try:
            self.complete(run)
        except NotBuilt:
            return False
        finally:
            run.only_looking = False
        return True
