"""The stages and what each reads: the one table behind runs, plans, commands and the API."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, Generic, TypeVar

import msgspec

from asrflow.base.errors import UserError
from asrflow.config.schema import Config
from asrflow.pipeline import stages as package
from asrflow.store.artifact import Artifact, Job

# A stage's functions take the `Run`, which in turn reads this table.
Run = TypeVar("Run")


@dataclass(frozen=True, kw_only=True)
class Stage(Generic[Run]):
    """A module of `pipeline/stages/` becomes a stage, and a command, by defining `STAGE`."""

    name: str
    description: str
    """What its command does, for `--help`."""
    example: str
    """Arguments for that command."""
    prepare: Callable[[Run], Job]
    """Gets its inputs with `run.need`, resolves `auto`, and says what would be built."""
    headline: Callable[[Artifact], str]
    """The few figures that tell one of its artifacts from another."""
    summarise: Callable[[Artifact], None]
    """Prints the result at the end of a command."""
    needs: tuple[str, ...] = ()
    needs_if: Mapping[str, Callable[[Config], bool]] = field(default_factory=dict)
    """The stages that it reads only under some settings."""
    settings: tuple[str, ...] = ()
    """The sections of the config that are its own."""
    file_settings: tuple[str, ...] = ()
    """The settings that name files outside the store."""
    from_model: bool = False
    """Whether its command starts from a trained model, with `--from`, and never trains."""
    uses_last_lm: bool = False
    """Whether its command takes the LM that the model was last evaluated with."""
    reads_audio: bool = False
    """Whether it runs that model over its PATH arguments, which are its `paths` setting. The
    model may then be `hf:NAME`, and `text` may differ from that of its training."""
    followed_by: tuple[str, ...] = ()
    """The stages that its command goes on to."""
    is_quick: bool = False
    """Whether `plan` may build it in a scratch folder, to learn the keys that follow."""
    linked_from: str | None = None
    """The folder of the workspace in which a run's name links to it."""
    check_before_training: Callable[[Run], None] | None = None
    """Raises what would otherwise stop it only once the model is trained."""
    is_withheld: Callable[[Run], bool] | None = None
    """Whether a run leaves this target out, in view of its results so far."""
    refresh: Callable[[Run, Artifact], Artifact] | None = None
    """Brings up to date the metrics that are about data outside its key."""
    explain: Callable[[Artifact], None] | None = None
    """Prints more than the summary, when its own command was run."""
    compare: Callable[[Sequence[Artifact]], None] | None = None
    """Prints a sweep's results in place of the leaderboard."""


@cache
def stages() -> dict[str, Stage[Any]]:
    """By name, each after those that it reads."""
    modules = (f"{package.__name__}.{found.name}" for found in iter_modules(package.__path__))
    by_name: dict[str, Stage[Any]] = {
        each.STAGE.name: each.STAGE for each in map(import_module, modules)
    }
    graph = {name: (*stage.needs_if, *stage.needs) for name, stage in by_name.items()}
    return {name: by_name[name] for name in TopologicalSorter(graph).static_order()}


def stage_named(name: str) -> Stage[Any]:
    if name not in stages():
        raise UserError(f"there is no stage {name!r}. Choose from: {', '.join(stages())}.")
    return stages()[name]


def stages_towards(targets: Iterable[str], config: Config) -> list[str]:
    """The targets and all that they read under this config, in the order of a run."""
    order: list[str] = []
    for stage in map(stage_named, targets):
        reads = (*stage.needs, *(name for name, holds in stage.needs_if.items() if holds(config)))
        order += [*stages_towards(reads, config), stage.name]
    return list(dict.fromkeys(order))


def headline(artifact: Artifact) -> str:
    try:
        return stages()[artifact.stage].headline(artifact)
    except (KeyError, TypeError, msgspec.ValidationError):
        # A figure that was not measured, or a stage or version that this release does not know.
        return ""
