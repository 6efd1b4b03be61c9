"""Freeing what asrflow made and nothing needs, and naming what is not its own."""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from asrflow.acoustic.training.run_folder import unfinished_runs
from asrflow.base.errors import UserError
from asrflow.base.files import read_json
from asrflow.lineage.upkeep.clips import delete_clips, sort_clips
from asrflow.lineage.upkeep.references import References, listed_clips
from asrflow.pipeline.graph import headline
from asrflow.store.artifact import Artifact, label_of
from asrflow.store.garbage import Collector, Garbage
from asrflow.store.lease import current_holder
from asrflow.store.ownership import NOT_OURS, Foreign, foreign_beside_artifacts
from asrflow.store.store import Store, is_key


@dataclass(frozen=True)
class GcResult:
    deleted: bool
    """If false, the rest says what would be freed."""
    artifacts: list[Garbage]
    descriptions: dict[Path, str]
    audio_bytes: int
    left_alone: list[Foreign]

    @property
    def bytes(self) -> int:
        return self.audio_bytes + sum(item.bytes for item in self.artifacts)

    def as_json(self) -> dict[str, Any]:
        return {
            "deleted": self.deleted,
            "bytes": self.bytes,
            "artifacts": [asdict(item) | {"path": str(item.path)} for item in self.artifacts],
            "left_alone": [asdict(item) | {"path": str(item.path)} for item in self.left_alone],
        }


def collect_garbage(store: Store, delete: bool = False, forget: Collection[str] = ()) -> GcResult:
    """Find, and with `delete` free, what nothing needs once the names in `forget` are gone."""
    wanted = {*_named(store, forget), *_inputs_of_unfinished_runs(store.root)}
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
        for name in set(forget):
            store.drop_name(name)
        garbage = collector.delete(garbage)
        audio_bytes = delete_clips(unused, played_now)
    else:
        audio_bytes = sum(path.stat().st_size for path in unused)
    left_alone = {item.path: item for item in (*foreign, *collector.foreign, *foreign_audio)}
    return GcResult(delete, garbage, descriptions, audio_bytes, list(left_alone.values()))


def _named(store: Store, but_for: Collection[str]) -> Iterator[str]:
    names = store.names()
    if unknown := sorted(set(but_for) - names.keys()):
        raise UserError(f"--forget {unknown[0]}: no such name. There are: {', '.join(names)}.")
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
