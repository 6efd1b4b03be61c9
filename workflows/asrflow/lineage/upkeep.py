"""What `gc` and `verify` must know beyond the store: unfinished runs, and converted audio."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from asrflow.acoustic.training.run_folder import unfinished_runs
from asrflow.base.files import read_json, read_json_lines
from asrflow.base.rows import SPLITS, merged_manifest
from asrflow.store.artifact import label_of
from asrflow.store.lease import current_holder
from asrflow.store.store import Store

_CONVERTED = "converted"
_BEING_DELETED = ".converted.partial"


def inputs_of_unfinished_runs(root: Path) -> set[str]:
    """An interrupted run resumes only with these: as `stage/key`."""
    labels: set[str] = set()
    for run in unfinished_runs(root):
        with suppress(FileNotFoundError):
            inputs = read_json(run.job_file)["inputs"]
            labels.update(f"{stage}/{key}" for stage, key in inputs.items())
    return labels


def converted_audio_of(merge_folder: Path) -> Iterator[str]:
    """The files in `artifacts/converted/` that a merge's rows play, by their path in there."""
    if (merge_folder / "conversions.jsonl").exists():
        for split in SPLITS:
            for row in read_json_lines(merged_manifest(merge_folder, split)):
                if not (path := row["audio_filepath"]).startswith("/"):
                    yield path.partition("/")[2]


def damaged_conversions(store: Store, merge_folder: Path, sound: set[str]) -> list[str]:
    """FLAC has checksums of its own, so decoding finds damage. `sound` grows by what has none."""
    import soundfile

    damage = []
    for name in converted_audio_of(merge_folder):
        path = store.folder / _CONVERTED / name
        try:
            if name not in sound:
                with soundfile.SoundFile(path) as file:
                    if len(file.read(dtype="int16")) < file.frames:
                        raise EOFError
            sound.add(name)
        except (soundfile.SoundFileError, EOFError):
            damage.append(
                f"{path} " + ("is damaged: delete it too" if path.exists() else "is missing")
            )
    return damage


def unused_conversions(store: Store, going: Iterable[Path] = ()) -> list[Path]:
    """The converted audio that no merge plays, once the artifacts in `going` have gone."""
    folder = store.folder / _CONVERTED
    if folder.is_symlink() or (played := _played(store, going)) is None:
        return []
    files = (path for path in folder.glob("*/*") if not path.parent.is_symlink())
    return [path for path in files if label_of(path) not in played]


def delete_conversions(store: Store) -> int:
    """Delete the unused converted audio, and return its size."""
    trash, folder = store.folder / _BEING_DELETED, store.folder / _CONVERTED
    for path in unused_conversions(store):
        (trash / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(trash / label_of(path))
    if not trash.is_dir():
        return 0
    # A merge that began meanwhile may have seen a file and so not converted it. Those go back.
    played, freed = _played(store, ()), 0
    for path in list(trash.glob("*/*")):
        if played is None or label_of(path) in played:
            path.replace(folder / label_of(path))
        else:
            freed += path.lstat().st_size
    shutil.rmtree(trash)
    return freed


def _played(store: Store, going: Iterable[Path]) -> set[str] | None:
    """None where that cannot be known: a merge is being built, or one is damaged."""
    if any(map(current_holder, store.lock_folders("merge"))):
        return None
    try:
        merges = set(store.folders("merge")) - set(going)
        return {name for folder in merges for name in converted_audio_of(folder)}
    except (OSError, ValueError, KeyError):
        return None
