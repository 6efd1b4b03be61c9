"""Composing the config with Hydra, and turning its errors into plain messages."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from itertools import product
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

from asrflow.base.bundle import CONF_DIR, DEMO_DIR
from asrflow.base.errors import UserError
from asrflow.base.settings import as_list, dotted_items
from asrflow.base.urls import without_secrets
from asrflow.config.overrides import names_sources, override_key, quote_overrides
from asrflow.config.recipe import SIZES
from asrflow.config.schema import Config, suggest, typed_config
from asrflow.io.rows import SPLITS

CONFIG_NAME = "config"
WORKSPACE_FILE = "workspace.yaml"
_UNKNOWN_KEY = re.compile(r"Could not (?:override|delete from config\.) '([^']+)'")

_USER = "user"
_PLUGINS = (
    ("optuna", "sweep", "hydra-optuna-sweeper"),
    ("submitit", "submitit", "hydra-submitit-launcher"),
)

OmegaConf.register_new_resolver("demo_dir", lambda: str(DEMO_DIR), replace=True)


def workspace_conf(overrides: Sequence[str]) -> Path | None:
    """The `conf/` that `asrflow init` made: in `root=`, or else in the current folder."""
    roots = [word.partition("=")[2] for word in overrides if override_key(word) == "root"]
    for root in (*roots[-1:], "."):
        folder = Path(root.strip("'\""), "conf").expanduser()
        if os.path.isfile(folder / WORKSPACE_FILE):
            return None if folder.samefile(CONF_DIR) else folder
    return None


@contextmanager
def hydra_session(
    config_dir: Path | None = None, overrides: Sequence[str] = (), searches_workspace: bool = True
) -> Iterator[Hydra]:
    """Hydra over `conf/`. The user's folders are searched first, so they can replace a file too."""
    if config_dir is not None and not config_dir.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder.")
    search_path = create_config_search_path(f"file://{CONF_DIR}")
    for folder in filter(
        None, (config_dir, workspace_conf(overrides) if searches_workspace else None)
    ):
        search_path.prepend(_USER, f"file://{folder.absolute()}", SearchPathQuery("main"))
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
        return typed_config(config_values(hydra, compose_one(hydra, quote_overrides(overrides))))


@cache
def shipped_values(name: str = CONFIG_NAME) -> dict[str, Any]:
    """One file of asrflow's own `conf/`, such as `model/auto`, with those that it builds on."""
    with hydra_session(searches_workspace=False) as hydra:
        return _plain(compose_one(hydra, [], name=name))


def with_demo(config: Config) -> Config:
    """With no corpus named, `experiment=demo` fills what is empty or `auto`."""
    if any(getattr(config.corpus, split) for split in SPLITS):
        return config
    if not DEMO_DIR.is_dir():
        raise UserError(f"the demo is missing from {DEMO_DIR}. Restore it, or set corpus.train.")
    values = config.model_dump(mode="json")
    for section, demo in shipped_values("experiment/demo").items():
        values[section] |= {k: v for k, v in demo.items() if values[section][k] in ([], "auto")}
    return typed_config(values)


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
        return typed_config(config_values(hydra, composed))


def compose_for_slurm(
    overrides: Sequence[str], config_dir: Path | None
) -> tuple[Config, dict[str, Any]]:
    """The config, and the settings under `hydra.launcher`."""
    with hydra_session(config_dir, overrides) as hydra:
        composed = compose_one(hydra, quote_overrides([*overrides, "hydra/launcher=slurm"]))
        launcher = OmegaConf.to_container(composed.hydra.launcher, resolve=True)
        return typed_config(config_values(hydra, composed)), cast(dict[str, Any], launcher)


def hydra_section(overrides: Sequence[str], config_dir: Path | None) -> dict[str, Any]:
    """What Hydra's `--cfg hydra` shows."""
    with hydra_session(config_dir, overrides) as hydra:
        own = hydra.get_sanitized_hydra_cfg(compose_one(hydra, quote_overrides(overrides)))
        return cast(dict[str, Any], OmegaConf.to_container(own))


def config_values(hydra: Hydra, composed: DictConfig) -> dict[str, Any]:
    """A composed config as `typed_config` takes it."""
    values = _plain(composed)
    # A record holds [] for the demo, so the settings themselves cannot refuse it.
    if values.get("corpus", {}).get("train") == []:
        raise UserError("corpus.train is empty. Name a corpus, or leave it out for the demo.")
    _spell_out_text_presets(hydra, values)
    search_path = hydra.config_loader.get_search_path().get_path()
    folders = [Path(e.path.removeprefix("file://")) for e in search_path if e.provider == _USER]
    from_files = dict(dotted_items(_plain(compose_one(hydra, []), False))) if folders else {}
    for key in filter(names_sources, from_files):
        from_files[key] = json.loads(without_secrets(json.dumps(from_files[key])))
    sizes = ["auto", *SIZES] if any((folder / "model").is_dir() for folder in folders) else []
    models = {
        size: _plain(compose_one(hydra, [], name=f"model/{size}"))["model"]
        for size in (*sizes, *_named_size(hydra, composed))
    }
    return values | {"conf_files": {"values": from_files or None, "models": models}}


def _spell_out_text_presets(hydra: Hydra, values: dict[str, Any]) -> None:
    """A source's `text: de` becomes the settings that this preset changes, or else a language."""
    for section, split in product(("corpus", "parent_domain"), SPLITS):
        for source in as_list(values.get(section, {}).get(split)):
            if not isinstance(source, dict) or not isinstance(name := source.get("text"), str):
                continue
            source["text"] = {"language": name}
            if name in hydra.config_loader.get_group_options("text"):
                own = _plain(compose_one(hydra, [], name=f"text/{name}"))["text"]
                usual = shipped_values()["text"]
                changed = {key: value for key, value in own.items() if value != usual.get(key)}
                source["text"] = {"language": None} | changed


def file_values(config: Config) -> dict[str, Any]:
    """By dotted key, what the config's files give with no overrides."""
    return config.conf_files.values or dict(dotted_items(shipped_values()))


def _named_size(hydra: Hydra, composed: DictConfig) -> list[str]:
    """The size that `model.size` gives to `model=auto`. In a model's own file it is a label."""
    size, model = OmegaConf.select(composed, "model.size"), composed.hydra.runtime.choices["model"]
    if size in (None, model):
        return []
    if model != "auto":
        if "model.size" in map(override_key, composed.hydra.overrides.task):
            raise UserError(f"model={model} and model.size={size} both name a size. Give one.")
        return []
    sizes = [name for name in hydra.config_loader.get_group_options("model") if name[0] != "_"]
    if size not in sizes:
        raise UserError(f"there is no model.size={size}. Choose from: {', '.join(sizes)}.")
    return [size]


def _plain(composed: DictConfig, resolve: bool = True) -> dict[str, Any]:
    """As plain values, without Hydra's own section."""
    ours = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    values = OmegaConf.to_container(ours, resolve=resolve, throw_on_missing=resolve)
    return cast(dict[str, Any], values)


def compose_one(
    hydra: Hydra, overrides: list[str], mode: RunMode = RunMode.RUN, name: str = CONFIG_NAME
) -> DictConfig:
    """The config with Hydra's own section, from overrides that are already quoted."""
    try:
        return hydra.compose_config(name, overrides, mode, from_shell=False)
    except UnicodeError as error:
        raise UserError(f"a config file is not UTF-8 ({error}). Save it as UTF-8.") from error
    except ValueError as error:
        raise UserError(f"a config file cannot be used: {error}") from error


def require_extras(text: str) -> None:
    """Refuse where `text` names one of Hydra's plugins that is not installed."""
    for word, extra, package in _PLUGINS:
        if word in text and not any(metadata.distributions(name=package)):
            raise UserError(
                f"this needs Hydra's {word} plugin, which is the extra asrflow[{extra}]. Run "
                f"`make install`, or `pip install '.[{extra}]'` in asrflow's clone."
            )


def _explain(error: Exception, hydra: Hydra) -> str:
    if isinstance(error, MissingConfigException):
        require_extras(str(error.missing_cfg_file))
    if isinstance(error, MissingConfigException) and error.options:
        group, _, wrong = str(error.missing_cfg_file).rpartition("/")
        options = [option for option in error.options if not option.startswith("_")]
        return f"there is no {group}={wrong}. Choose from: {', '.join(options)}."
    if unknown := _UNKNOWN_KEY.search(str(error)):
        keys = [*dict(dotted_items(_plain(compose_one(hydra, []), resolve=False)))]
        groups = hydra.list_all_config_groups()
        return f"there is no setting {unknown[1]}. {suggest(unknown[1], [*keys, *groups])}"
    if "Ambiguous value" in str(error) or "Sweep parameters" in str(error):
        return f"{str(error).splitlines()[0]}: add -m to sweep, or write a list as [a,b]."
    cause = f" ({error.__cause__})" if error.__cause__ and not isinstance(error, YAMLError) else ""
    return f"{error}{cause}"
