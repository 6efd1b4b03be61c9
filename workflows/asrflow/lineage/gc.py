"""Freeing what asrflow made and nothing needs, and naming what is not its own."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from asrflow.acoustic.training.run_folder import unfinished_runs
from asrflow.base.errors import UserError
from asrflow.base.files import read_json
from asrflow.lineage.clips import References, delete_clips, listed_clips, sort_clips
from asrflow.pipeline.decoding.last_lm import remembered_evaluation
from asrflow.pipeline.graph import headline
from asrflow.store.artifact import Artifact, label_of
from asrflow.store.garbage import Collector, Garbage
from asrflow.store.lease import current_holder
from asrflow.store.ownership import NOT_OURS, Foreign, foreign_beside_artifacts
from asrflow.store.refs import locate
from asrflow.store.store import Store, is_key

# Any other stage trains or runs a model, which may take days.
_WITHOUT_A_MODEL = ("merge", "shard", "tokenizer", "lm")
_FOLLOWING_THEIR_MODEL = ("evaluate", "export")


@dataclass(frozen=True)
class GcResult:
    deleted: bool
    """If false, the rest says what would be freed."""
    artifacts: list[Garbage]
    descriptions: dict[Path, str]
    audio_bytes: int
    left_alone: list[Foreign]
    unnamed: list[str]
    """The labels of what is kept only because it took a model's time to make."""

    @property
    def bytes(self) -> int:
        return self.audio_bytes + sum(item.bytes for item in self.artifacts)

    def as_json(self) -> dict[str, Any]:
        return {
            "deleted": self.deleted,
            "bytes": self.bytes,
            "artifacts": [asdict(item) | {"path": str(item.path)} for item in self.artifacts],
            "left_alone": [asdict(item) | {"path": str(item.path)} for item in self.left_alone],
            "unnamed": self.unnamed,
        }


def collect_garbage(
    store: Store, delete: bool = False, forget: Collection[str] = (), unnamed: bool = False
) -> GcResult:
    """Find, and with `delete` free, what nothing needs once those in `forget` are let go of.

    They are names, or REFs of what has none. With `unnamed`, all that has none is let go of.
    """
    names = store.names().keys() & forget
    wanted = {*_named(store, names), *_inputs_of_unfinished_runs(store.root)}
    forgotten = _forgotten(store, forget) - wanted
    listed = {clip for merge in store.folders("merge") for clip in listed_clips(merge)}
    converted, references = store.folder / "converted", References(store)
    foreign = [*foreign_beside_artifacts(store, but_for=("converted", "failed"))]
    foreign += (
        Foreign(path, NOT_OURS)
        for path in store.folder.glob("failed/*")
        if path.name != "rejected.jsonl"
    )
    users_files = [(store.root / "manifests").resolve(), *(item.path for item in foreign)]
    collector = Collector(store, references.of_artifact)
    collector.keep(wanted)
    spared = (
        []
        if unnamed
        else [each for each in _costly(store, forgotten) if each not in collector.kept]
    )
    collector.keep(spared, may_be_damaged=True)
    collector.keep({*_remembered(store, collector.kept)} - forgotten)
    if is_merging := _is_merging(store):
        # Its rows may play any merge's audio, and cannot be read yet.
        collector.keep(map(label_of, store.folders("merge")), may_be_damaged=True)
    collector.keep_what_users_changed()
    users_files += (item.path for item in collector.foreign)
    garbage = collector.find(references.of_users_files(users_files))
    unused, foreign_audio = sort_clips(converted, references.clips, listed)
    unused = [] if is_merging else unused
    descriptions = {item.path: _describe(item) for item in garbage}

    def played_now() -> set[str] | None:
        if _is_merging(store):
            return None
        for folder in store.folders():
            references.of_artifact(folder)
        return references.clips

    if delete:
        for name in names:
            store.drop_name(name)
        garbage = collector.delete(garbage)
        audio_bytes = delete_clips(unused, played_now)
    else:
        audio_bytes = sum(path.stat().st_size for path in unused)
    left_alone = {item.path: item for item in (*foreign, *collector.foreign, *foreign_audio)}
    return GcResult(delete, garbage, descriptions, audio_bytes, [*left_alone.values()], spared)


def _forgotten(store: Store, words: Collection[str]) -> set[str]:
    labels, names, named = set[str](), store.names(), store.named()
    for word in words:
        if word in names:
            labels |= {f"{stage}/{key}" for stage, key in names[word].items()}
            continue
        try:
            label = locate(store, word).label
        except UserError as error:
            raise UserError(f"--forget {word}: {error}") from error
        if holders := [name for name in named.get(label, ()) if name not in words]:
            raise UserError(f"--forget {word}: {label} has a name. Add --forget {holders[0]}.")
        labels.add(label)
    return labels


def _costly(store: Store, forgotten: set[str]) -> Iterator[str]:
    """What took a model's time to make, but for what is forgotten and its scores and exports."""
    for folder in store.folders():
        stage, subjects = folder.parent.name, {label_of(folder)}
        if forgotten and stage in _FOLLOWING_THEIR_MODEL:
            with suppress(UserError):
                if model := Artifact.open(folder).inputs.get("train"):
                    subjects.add(model.label)
        if stage not in _WITHOUT_A_MODEL and not subjects & forgotten:
            yield label_of(folder)


def _remembered(store: Store, kept: set[str]) -> Iterator[str]:
    """The evaluation whose LM a model is decoded with stays for as long as the model does."""
    models = {
        each.content["model"]
        for each in store.artifacts("evaluate")
        if "lm" in each.inputs
        and ("train" not in each.inputs or each.inputs["train"].label in kept)
    }
    return (each.label for model in models if (each := remembered_evaluation(store, model)))


def _named(store: Store, but_for: Collection[str]) -> Iterator[str]:
    names = store.names()
    for name in names.keys() - but_for:
        for stage, key in names[name].items():
            if not is_key(key):
                raise UserError(
                    f"{store.folder / '.names' / name / stage} is damaged, so gc cannot tell what "
                    f"to keep. Run the command with name={name} again, or add --forget {name}."
                )
            yield f"{stage}/{key}"


def _inputs_of_unfinished_runs(root: Path) -> Iterator[str]:
    """An interrupted run resumes only with these."""
    for run in unfinished_runs(root):
        try:
            yield from (
                f"{stage}/{key}" for stage, key in read_json(run.job_file)["inputs"].items()
            )
        except FileNotFoundError:
            continue
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(
                f"{run.job_file} is damaged, so gc cannot tell what that run needs. Run its "
                f"command again, or delete {run.path}."
            ) from error


def _is_merging(store: Store) -> bool:
    return any(map(current_holder, store.lock_folders("merge")))


def _describe(item: Garbage) -> str:
    return "left by a killed process" if item.is_leftover else headline(Artifact.open(item.path))
