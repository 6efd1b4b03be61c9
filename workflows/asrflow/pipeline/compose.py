"""Composing the config with Hydra, and turning its errors into plain messages."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from asrflow.base.bundle import CONF_DIR
from asrflow.base.errors import UserError
from asrflow.pipeline.config import Config, dotted_items, suggest, typed_config
from asrflow.pipeline.overrides import quote_overrides

CONFIG_NAME = "config"
_UNKNOWN_KEY = re.compile(r"Could not (?:override|delete from config\.) '([^']+)'")


@contextmanager
def hydra_session(config_dir: Path | None = None) -> Iterator[Hydra]:
    """Hydra over `conf/`. The user's folder is searched first, so it can replace a file too."""
    search_path = create_config_search_path(f"file://{CONF_DIR}")
    if config_dir is not None:
        if not config_dir.is_dir():
            raise UserError(f"--config-dir {config_dir} is not a folder.")
        search_path.prepend("user", f"file://{config_dir.absolute()}", SearchPathQuery("main"))
    shared = GlobalHydra.instance()
    outer = shared.hydra
    shared.clear()
    try:
        hydra = Hydra.create_main_hydra2("asrflow", search_path)
        try:
            yield hydra
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            raise UserError(_explain(error, hydra)) from error
    finally:
        shared.hydra = outer


def compose_config(overrides: Sequence[str] = (), config_dir: Path | None = None) -> Config:
    """The checked config for these overrides, as a user would type them."""
    with hydra_session(config_dir) as hydra:
        return typed_config(plain_config(_compose(hydra, quote_overrides(overrides))))


def plain_config(composed: DictConfig) -> dict[str, Any]:
    """A composed config as plain values, without Hydra's own section."""
    ours = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return cast(dict[str, Any], OmegaConf.to_container(ours, resolve=True, throw_on_missing=True))


def _compose(hydra: Hydra, overrides: list[str]) -> DictConfig:
    return hydra.compose_config(CONFIG_NAME, overrides, RunMode.RUN, from_shell=False)


def _explain(error: Exception, hydra: Hydra) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, wrong = str(error.missing_cfg_file).rpartition("/")
        options = [option for option in error.options if not option.startswith("_")]
        return f"there is no {group}={wrong}. Choose from: {', '.join(options)}."
    if unknown := _UNKNOWN_KEY.search(str(error)):
        keys = [*dict(dotted_items(plain_config(_compose(hydra, []))))]
        groups = hydra.list_all_config_groups()
        return f"there is no setting {unknown[1]}. {suggest(unknown[1], [*keys, *groups])}"
    if "Ambiguous value" in str(error) or "Sweep parameters" in str(error):
        return f"{str(error).splitlines()[0]}: add -m to sweep, or write a list as [a,b]."
    cause = f" ({error.__cause__})" if error.__cause__ and not isinstance(error, YAMLError) else ""
    return f"{error}{cause}"
