"""The model that a run starts from, and those that a trained model descends from."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.published.hub import (
    HUGGING_FACE,
    PUBLISHED_NAME,
    fetched_path,
    is_model_folder,
    local_folder,
    model_digest,
)
from asrflow.base.errors import UserError
from asrflow.base.settings import absolute
from asrflow.config.schema import Config
from asrflow.io.rows import Row, merged_manifest, read_rows
from asrflow.pipeline.refs import MODEL_FILE, TrainedModel, lasting_name, lasting_ref, resolve_ref
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store
from asrflow.text.scripts import base_language

# With the languages that their cards list.
PARENTS = {
    "nvidia/parakeet-tdt-0.6b-v3": (
        "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
    ),
    "nvidia/parakeet-ctc-0.6b": "en",
}
_LANGUAGE_IN_NAME = re.compile(r"(?:^|--)stt_([a-z]{2})_")
_COUNTRY_FOR_LANGUAGE = {"by": "be", "ua": "uk", "kz": "kk"}


@dataclass(frozen=True)
class Parent:
    path: Path
    info: ModelInfo
    artifact: Artifact | None

    @classmethod
    def named(cls, store: Store, ref: str) -> Self:
        def check(info: ModelInfo) -> None:
            info.require_tunable(f"init_from={ref}")

        found = resolve_ref(store, ref, "train", "init_from=", check)
        if isinstance(found, Path) and found.is_dir():
            raise UserError(
                f"init_from={ref} is no Conformer or FastConformer, so it cannot be tuned. To "
                f"learn from it, train on the rows of `asrflow label AUDIO --from {ref}`."
            )
        parent = cls.of(found)
        check(parent.info)
        return parent

    @classmethod
    def of(cls, found: Artifact | Path) -> Self:
        if isinstance(found, Path):
            return cls(found, ModelInfo.of_file(found), None)
        path = found.path / MODEL_FILE
        return cls(path, ModelInfo.of_file(path), found)

    @cached_property
    def digest(self) -> str:
        return self.artifact.digest(MODEL_FILE) if self.artifact else model_digest(self.path)

    @property
    def ref(self) -> str:
        return lasting_ref(self.artifact or self.path)

    @property
    def inputs(self) -> dict[str, Artifact]:
        return {"init_from": self.artifact} if self.artifact else {}

    def languages(self, store: Store) -> set[str]:
        """As its record or NVIDIA's name for it declares; none if neither does."""
        found = (store, self.artifact) if self.artifact else _origin(store, self.path, self.digest)
        if not found:
            return _published_languages(self.path.stem)
        own, train = found
        if not (language := base_language(train.config["text"]["language"])):
            return set()
        # With its parent's tokenizer, a tuned model has its parent's languages too.
        if any((c.key, c.value) == ("tokenizer.from_parent", "replace") for c in train.choices):
            return {language}
        if earlier := own.peek_input(train, "init_from"):
            return {language} | Parent.of(earlier).languages(own)
        file = _file_as_recorded(own, train)
        return {language} | _published_languages(file.stem if file else "")


def _published_languages(name: str) -> set[str]:
    if named := _LANGUAGE_IN_NAME.search(name):
        return {_COUNTRY_FOR_LANGUAGE.get(named[1], named[1])}
    listed = (known for ref, known in PARENTS.items() if name.endswith(ref.rpartition("/")[2]))
    return set(next(listed, "").split())


def with_absolute_models(config: Config) -> Config:
    """So that a record leads to the files of its parent and its teacher from any folder."""
    refs = {"init_from": config.init_from, "teacher": config.teacher}
    return config.model_copy(update={key: _absolute_ref(ref) for key, ref in refs.items() if ref})


def _absolute_ref(ref: str) -> str:
    if (Path(ref).suffix or "/" in ref) and os.path.isfile(absolute(ref)):
        return str(absolute(ref))
    # A bare word is first taken for a name or a key.
    is_path = "/" in ref or ref.startswith(HUGGING_FACE)
    if is_path and (folder := local_folder(ref)) and is_model_folder(folder):
        return lasting_name(ref)
    return ref


def fixed_ref(store: Store, ref: str) -> str:
    """A REF to a model of the store as `train/KEY`; any other, a wrong one too, as it is."""
    with suppress(UserError):
        found = resolve_ref(store, ref, "train", "", downloads=False)
        return found.label if isinstance(found, Artifact) else ref
    return ref


def named_file(store: Store, made: Artifact, key: str = "init_from") -> Path | None:
    """The model that a record names under `key`, if it is there as it was. Downloads nothing."""
    if model := store.peek_input(made, key):
        return store.checked(model).path / MODEL_FILE
    path = _file_as_recorded(store, made, key)
    is_there = path and path.is_file() and model_digest(path) == made.content[key]
    return path if is_there else None


def training_rows(store: Store, model: TrainedModel) -> Iterator[Row]:
    """Those of the model and of each ancestor, as far as their records can be found."""
    for own, train in line_of_descent(store, model):
        if merge := own.peek_input(train, "merge"):
            yield from read_rows(merged_manifest(merge.path, "train"))


def line_of_descent(store: Store, model: TrainedModel) -> Iterator[tuple[Store, Artifact]]:
    """With its store, each record that can be found of a model, its parents and its teachers."""
    first = (store, model.artifact) if model.artifact else _origin(store, model.path, model.digest)
    line, seen = [first], set()
    for found in line:
        if found and found[1].path not in seen:
            yield found
            own, train = found
            seen.add(train.path)
            line.append(_named_training(own, train, "init_from"))
            if targets := own.peek_input(train, "targets"):
                line.append(_named_training(own, targets, "teacher"))


def _named_training(store: Store, made: Artifact, key: str) -> tuple[Store, Artifact] | None:
    if model := store.peek_input(made, key):
        return store, model
    digest = made.content.get(key)
    return _origin(store, _file_as_recorded(store, made, key), digest) if digest else None


def _file_as_recorded(store: Store, made: Artifact, key: str = "init_from") -> Path | None:
    if key not in made.content:
        return None
    ref = str(made.config[key])
    is_published = PUBLISHED_NAME.fullmatch(ref) and not os.path.isfile(ref)
    if is_published or ref.startswith(HUGGING_FACE):
        return fetched_path(ref, store.cache_dir)
    # A queued run names the file in the cache, and the workspace may have moved since.
    path, old_root = absolute(ref), Path(made.config["root"])
    moved = store.root / path.relative_to(old_root) if path.is_relative_to(old_root) else path
    return moved if moved.is_file() else path


def _origin(store: Store, path: Path | None, digest: str) -> tuple[Store, Artifact] | None:
    """The training behind a file, known by its content: in this workspace, or the one it is in."""
    around = [Store(up.parent) for up in (path.parents if path else ()) if up.name == "artifacts"]
    for each in (store, *around):
        for made in (*each.artifacts("train"), *each.artifacts("export")):
            if made.digest(MODEL_FILE) != digest:
                continue
            if made.stage == "train":
                return each, made
            if train := each.peek_input(made, "train"):
                return each, train
    return None
