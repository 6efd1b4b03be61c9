"""Checking that artifacts are as they were built, and that their audio is still theirs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from asrflow.base.console import progress, warn
from asrflow.base.parallel import batched, parallel_map, usable_cores
from asrflow.data_engine.ties import changed_audio
from asrflow.io.rows import SPLITS, merged_manifest, read_rows
from asrflow.store.artifact import Artifact, DamagedArtifact, label_of
from asrflow.store.integrity import stray_files
from asrflow.store.refs import locate
from asrflow.store.store import Store

_FILES_PER_TASK = 256
# Decoders of lossy formats differ by a frame or two in the length that they find.
_LENGTH_TOLERANCE_SECONDS = 0.1
_Decoded = float | str
"""A file's length in seconds, or why it does not play."""


@dataclass(frozen=True)
class VerifyResult:
    checked: int
    damaged: dict[str, list[str]]
    """For each damaged artifact, as `stage/key`, a line for each fault."""


def verify_store(store: Store, refs: Sequence[str] = ()) -> VerifyResult:
    """Check every artifact, or only those of `refs` and what they were made from."""
    chosen = [locate(store, ref) for ref in refs]
    lineage = [each.path for artifact in chosen for each in (artifact, *store.ancestors(artifact))]
    folders = list(dict.fromkeys(lineage)) if refs else store.folders()
    damaged, decoded = {}, dict[str, _Decoded]()
    # A cache of its own, so that every file is really read, and once.
    with TemporaryDirectory() as cache, progress("Verifying", len(folders), "artifacts") as bar:
        for folder in folders:
            if damage := (
                _damage_in(store, folder)
                or _unplayable_audio(store, folder, decoded)
                or changed_audio(Artifact.open(folder), Path(cache))
            ):
                damaged[label_of(folder)] = damage
            bar.advance()
    return VerifyResult(len(folders), damaged)


def _damage_in(store: Store, folder: Path) -> list[str]:
    try:
        artifact = Artifact.open(folder)
    except DamagedArtifact as error:
        return [error.damage]
    if stray := stray_files(artifact):
        warn(f"{artifact.label} holds files that are no part of it: {', '.join(stray[:5])}")
    for source in artifact.inputs.values():
        if not (store.folder / source.label).is_dir():
            warn(f"{artifact.label} was made from {source.label}, which is gone.")
    return store.damage_of(artifact)


def _unplayable_audio(store: Store, folder: Path, decoded: dict[str, _Decoded]) -> list[str]:
    """`decoded` grows, so that a file which several merges share is decoded once."""
    needed: dict[str, float] = {}
    own_link, converted = os.path.join(folder.absolute(), "audio", ""), store.folder / "converted"
    for manifest in filter(Path.exists, (merged_manifest(folder, split) for split in SPLITS)):
        for row in read_rows(manifest):
            path = row.audio_filepath.replace(own_link, f"{converted}/")
            needed[path] = max(needed.get(path, 0), row.offset + row.duration)
    new = [path for path in needed if path not in decoded]
    with progress("Decoding audio", len(new), "files") as bar:
        for found in parallel_map(_decode, batched(new, _FILES_PER_TASK), usable_cores()):
            decoded |= found
            bar.advance(len(found))
    faults = []
    for path, seconds in needed.items():
        if isinstance(length := decoded[path], str):
            faults.append(f"{path} {length}")
        elif length < seconds - _LENGTH_TOLERANCE_SECONDS:
            faults.append(f"{path} is damaged: it lasts {length:.2f} s, not {seconds:.2f} s")
    return faults


def _decode(paths: list[str]) -> dict[str, _Decoded]:
    from asrflow.corpus.audio.check import check_file
    from asrflow.corpus.clips import FAULTS

    decoded: dict[str, _Decoded] = {}
    for path in paths:
        facts = check_file(path, decode=True)
        if facts.state not in FAULTS:
            decoded[path] = facts.frames / facts.rate
        elif os.path.exists(path):
            decoded[path] = f"is damaged: {FAULTS[facts.state]}"
        else:
            decoded[path] = "is missing"
    return decoded
