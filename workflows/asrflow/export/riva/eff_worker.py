"""Runs in the Riva tools' environment, where asrflow is absent: JSON request in, JSON answer out.

It uses nvidia-eff's public API alone, with the archive properties that nemo2riva sets.
"""

import hashlib
import json
import sys
import tarfile
from contextlib import redirect_stdout, suppress
from importlib import metadata
from pathlib import PurePosixPath
from typing import Any

GRAPH = "model_graph.onnx"
GRAPH_PROPERTIES = {"onnx": True, "onnx_archive_format": 1, "runtime": "ONNX"}
WEIGHT_SUFFIXES = (".ckpt", ".pt", ".ts")


def versions(packages: list[str]) -> dict[str, str]:
    import eff.core  # noqa: F401

    return {name: metadata.version(name) for name in packages}


def write(target: str, nemo: str, graph: str, model_class: str, key: str | None) -> None:
    from eff.callbacks import BinaryContentCallback
    from eff.codec import get_random_encryption
    from eff.core import Archive, ArtifactRegistry

    # Without these modules, tarfile writes no user's or group's name into the archive.
    vars(tarfile).update(pwd=None, grp=None)
    registry = ArtifactRegistry(passphrase=key)
    with tarfile.open(nemo) as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            if path.suffix not in WEIGHT_SUFFIXES and (file := archive.extractfile(member)):
                registry.create(
                    name=path.name,
                    content=file.read(),
                    content_callback=BinaryContentCallback,
                    conf_path=str(path),
                    path_type="TAR_PATH",
                )
    entry = registry.create(
        name=GRAPH,
        filepath=graph,
        description="Exported model",
        content_callback=BinaryContentCallback,
        encryption=get_random_encryption() if key else False,
        **GRAPH_PROPERTIES,
    )
    if key:
        entry.encrypt()
    Archive.save_registry(
        save_path=target,
        registry_name="artifacts",
        registry=registry,
        description="Exported Nemo Model",
        format_version=3,
        has_pytorch_checkpoint=False,
        min_nemo_version="1.3",
        obj_cls=model_class,
        **GRAPH_PROPERTIES,
    )


def read(source: str, key: str | None) -> dict[str, Any]:
    """The archive's metadata and file names, and its graph's digest: None if `key` does not fit."""
    from eff.core import Archive

    manifest = Archive.restore_manifest(source)
    digest = None
    with suppress(PermissionError), Archive.restore_from(source, passphrase=key) as archive:
        entry = archive.artifacts[GRAPH]
        if entry["encryption"]:
            entry.decrypt()
        digest = hashlib.sha256(entry.get_content()).hexdigest()
    return {"metadata": manifest["metadata"], "files": list(manifest["artifacts"]), "graph": digest}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    action: Any = {"versions": versions, "write": write, "read": read}[request["action"]]
    with redirect_stdout(sys.stderr):
        answer = action(**request["arguments"])
    json.dump(answer, sys.stdout, default=str)
