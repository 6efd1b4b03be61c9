"""Telling what the store made from what someone else put among it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from asrflow.store.artifact import Artifact, DamagedArtifact, label_of
from asrflow.store.integrity import changed_files, stray_files
from asrflow.store.store import BOOKKEEPING, Store

NOT_OURS = "not made by asrflow"


@dataclass(frozen=True)
class Foreign:
    """Something under `artifacts/` that is, or may be, a user's own."""

    path: Path
    reason: str


def foreign_in_artifact(folder: Path, rehash: bool) -> list[Foreign]:
    """What deleting the folder would lose, beyond what can be built again."""
    if link := next(filter(Path.is_symlink, (folder.parent, folder)), None):
        return [Foreign(link, "a link")]
    try:
        artifact = Artifact.open(folder)
    except DamagedArtifact as error:
        return [Foreign(folder, error.damage)]
    if artifact.label != label_of(folder):
        return [Foreign(folder, f"a copy of {artifact.label}")]
    saved, changed = stray_files(artifact), changed_files(artifact, rehash)
    return [
        *(Foreign(folder / name, "saved inside an artifact") for name in saved),
        *(Foreign(folder / name, "changed since its artifact was built") for name in changed),
    ]


def foreign_beside_artifacts(store: Store, but_for: Collection[str]) -> Iterator[Foreign]:
    """All that is no artifact or scratch folder, outside the top folders named in `but_for`."""
    ours = {*store.folders(), *store.leftovers()}
    stages = {path.parent for path in ours}
    for top in sorted(store.folder.glob("*")):
        if top.name in BOOKKEEPING or top.name in but_for:
            continue
        if top.is_symlink():
            yield Foreign(top, "a link")
        elif top.is_dir():
            others = [path for path in sorted(top.iterdir()) if path not in ours]
            # One line for a large folder of the user's.
            paths = [top] if len(others) > 1 and top not in stages else others
            yield from (Foreign(path, NOT_OURS) for path in paths)
        else:
            yield Foreign(top, NOT_OURS)
