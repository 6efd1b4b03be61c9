"""Quoting what users type, where Hydra's grammar would reject or misread it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from asrflow.base.errors import UserError
from asrflow.base.urls import with_secrets_set_aside

_SOURCE_LISTS = (
    *("corpus.train", "corpus.dev", "corpus.test"),
    *("parent_domain.train", "parent_domain.test"),
)
_ALWAYS_TEXT = (
    *("root", "name", "data_dir", "tokenizer.dir"),
    *("init_from", "continue_from", "teacher", "require.as_good_as"),
)
_MOST_COMMAS_IN_PATH = 15
_SETTING = re.compile(r"[+~]*(?:hydra/)?[a-z_][a-z0-9_.]*=")


def files_and_overrides(words: Sequence[str | os.PathLike[str]]) -> tuple[list[Path], list[str]]:
    """A word that looks like a setting is one, unless a file has that name."""
    texts = [word for word in words if isinstance(word, str)]
    overrides = [word for word in texts if _SETTING.match(word) and not os.path.lexists(word)]
    return [Path(word) for word in words if word not in overrides], overrides


def paths_as_override(key: str, words: Sequence[str | os.PathLike[str]]) -> list[str]:
    """The overrides among the words, and one that gives the other words to `key`."""
    paths, overrides = files_and_overrides(words)
    listed = ",".join(quoted(str(path)) for path in paths)
    return [*overrides, f"{key}=[{listed}]"] if paths else overrides


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_within(key: str, sections: Sequence[str]) -> bool:
    return any(f"{key.replace('/', '.')}.".startswith(f"{section}.") for section in sections)


def quote_overrides(overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    return [_quote_override(override, sweeping) for override in storable(overrides)]


def storable(overrides: Sequence[str]) -> list[str]:
    """With no signature or password in a source's URL."""
    return [with_secrets_set_aside(word) if names_sources(word) else word for word in overrides]


def names_sources(override: str) -> bool:
    return override_key(str(override)) in _SOURCE_LISTS


def quoted(text: str) -> str:
    """`text` as an override's value that stands for itself."""
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def _quote_override(override: str, sweeping: bool) -> str:
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise UserError(f"{override!r} is not a setting. Write settings as key=value.")
    name = override_key(override)
    if name.endswith(".paths") and value.startswith("['"):
        return override
    is_list = value.startswith("[") and value.endswith("]") and not _exists(value)
    items = _split_paths(value[1:-1] if is_list else value)
    # `seed=1` stays a number even where a file is called 1.
    are_paths = all(map(_exists, items)) and (
        name in _SOURCE_LISTS or any(mark in value for mark in "/,") or not _parses(override)
    )
    is_text = name in _ALWAYS_TEXT and value != "null" and not value.startswith(("'", '"', "${"))
    if not are_paths and not is_text and _parses(override):
        if sweeping or is_list or name not in _SOURCE_LISTS or value.startswith(("{", "'", '"')):
            return override
        if len(items) == 1:
            return override
    joined = ",".join(map(quoted, items))
    if is_list or (name in _SOURCE_LISTS and len(items) > 1 and not sweeping):
        return f"{key}=[{joined}]"
    return f"{key}={joined if sweeping else quoted(value)}"


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    return True


def _split_paths(text: str) -> list[str]:
    """Split at commas, except at those inside the name of something that exists."""
    pieces, items = text.split(","), []
    while pieces:
        sizes = range(min(len(pieces), _MOST_COMMAS_IN_PATH + 1), 1, -1)
        size = next((n for n in sizes if _exists(",".join(pieces[:n]).strip())), 1)
        items.append(",".join(pieces[:size]).strip())
        pieces = pieces[size:]
    return items
