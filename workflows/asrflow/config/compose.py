"""Composing the config with Hydra, and turning its errors into plain messages."""

import os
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
from asrflow.config.overrides import override_key, quote_overrides
from asrflow.config.schema import Config, dotted_items, suggest, typed_config

CONFIG_NAME = "config"
WORKSPACE_FILE = "workspace.yaml"
_UNKNOWN_KEY = re.compile(r"Could not (?:override|delete from config\.) '([^']+)'")


def workspace_conf(overrides: Sequence[str]) -> Path | None:
    """The `conf/` that `asrflow init` made: in `root=`, or else in the current folder."""
    roots = [word.partition("=")[2] for word in overrides if override_key(word) == "root"]
    for root in (*roots[-1:], "."):
        folder = Path(root.strip("'\""), "conf").expanduser()
        if os.path.isfile(folder / WORKSPACE_FILE):
            return None if folder.samefile(CONF_DIR) else folder
    return None


@contextmanager
def hydra_session(config_dir: Path | None = None, overrides: Sequence[str] = ()) -> Iterator[Hydra]:
    """Hydra over `conf/`. The user's folders are searched first, so they can replace a file too."""
    if config_dir is not None and not config_dir.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder.")
    search_path = create_config_search_path(f"file://{CONF_DIR}")
    for folder in filter(None, (config_dir, workspace_conf(overrides))):
        search_path.prepend("user", f"file://{folder.absolute()}", SearchPathQuery("main"))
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
    with hydra_session(config_dir, overrides) as hydra:
        return typed_config(plain_config(compose_one(hydra, quote_overrides(overrides))))


def default_values() -> dict[str, Any]:
    with hydra_session() as hydra:
        return plain_config(compose_one(hydra, []))


def compose_single_run(overrides: Sequence[str], config_dir: Path | None) -> Config:
    """As `compose_config`, but refuses what only a sweep would heed, rather than ignore it."""
    with hydra_session(config_dir, overrides) as hydra:
        composed = compose_one(hydra, quote_overrides(overrides))
        choices = composed.hydra.runtime.choices
        for group in ("hydra/launcher", "hydra/sweeper"):
            if choices[group] != "basic":
                other = ", or use `asrflow submit`" if group == "hydra/launcher" else ""
                raise UserError(f"{group}={choices[group]} is for sweeps. Add -m{other}.")
        if composed.hydra.sweeper.params or composed.hydra.mode == RunMode.MULTIRUN:
            raise UserError("this config describes a sweep (hydra.sweeper, hydra.mode). Add -m.")
        return typed_config(plain_config(composed))


def composed_tree(overrides: Sequence[str], config_dir: Path | None, part: str) -> dict[str, Any]:
    """What Hydra's `--cfg PART` shows: the `job` config, its own `hydra` section, or `all`."""
    with hydra_session(config_dir, overrides) as hydra:
        composed = compose_one(hydra, quote_overrides(overrides))
        tree = {} if part == "hydra" else plain_config(composed)
        if part != "job":
            tree |= cast(
                dict[str, Any], OmegaConf.to_container(hydra.get_sanitized_hydra_cfg(composed))
            )
    return tree


def plain_config(composed: DictConfig) -> dict[str, Any]:
    """A composed config as plain values, without Hydra's own section."""
    ours = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return cast(dict[str, Any], OmegaConf.to_container(ours, resolve=True, throw_on_missing=True))


def compose_one(hydra: Hydra, overrides: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
    """The config with Hydra's own section, from overrides that are already quoted."""
    try:
        return hydra.compose_config(CONFIG_NAME, overrides, mode, from_shell=False)
    except UnicodeError as error:
        raise UserError(f"a config file is not UTF-8 ({error}). Save it as UTF-8.") from error
    except ValueError as error:
        raise UserError(f"a config file cannot be used: {error}") from error


def _explain(error: Exception, hydra: Hydra) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, wrong = str(error.missing_cfg_file).rpartition("/")
        options = [option for option in error.options if not option.startswith("_")]
        return f"there is no {group}={wrong}. Choose from: {', '.join(options)}."
    if unknown := _UNKNOWN_KEY.search(str(error)):
        keys = [*dict(dotted_items(plain_config(compose_one(hydra, []))))]
        groups = hydra.list_all_config_groups()
        return f"there is no setting {unknown[1]}. {suggest(unknown[1], [*keys, *groups])}"
    if "Ambiguous value" in str(error) or "Sweep parameters" in str(error):
        return f"{str(error).splitlines()[0]}: add -m to sweep, or write a list as [a,b]."
    cause = f" ({error.__cause__})" if error.__cause__ and not isinstance(error, YAMLError) else ""
    return f"{error}{cause}"
