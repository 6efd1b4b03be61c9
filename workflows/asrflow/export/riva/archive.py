"""The `.riva` file: written by NVIDIA's library, opened again, and encrypted on request."""

import hashlib
import os
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from asrflow.base.errors import AsrflowError
from asrflow.base.files import digest_file
from asrflow.export.riva.eff_worker import GRAPH
from asrflow.export.riva.tools import RivaTools

KEY_VARIABLE = "ASRFLOW_RIVA_KEY"
_MODELS = "nemo.collections.asr.models"


@dataclass(frozen=True)
class EncryptionKey:
    secret: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> "EncryptionKey | None":
        secret = os.environ.get(KEY_VARIABLE)
        return cls(secret) if secret else None

    def fingerprint(self, salt: str) -> str:
        """Tells keys apart in a record. Salted and slow, to be no aid to guessing."""
        secret = os.fsencode(self.secret)
        return hashlib.scrypt(
            secret, salt=salt.encode(), n=2**15, r=8, p=1, maxmem=2**26, dklen=8
        ).hex()


def write_riva_file(
    tools: RivaTools,
    target: Path,
    nemo: Path,
    graph: Path,
    model_class: str,
    key: EncryptionKey | None,
    weights: Sequence[Path] = (),
) -> None:
    secret = key.secret if key else None
    with _as_one_file(graph, weights, target.with_name(f"{GRAPH}.tar")) as packed:
        paths = {"target": str(target), "nemo": str(nemo), "graph": str(packed)}
        tools.call("write", **paths, model_class=f"{_MODELS}.{model_class}", key=secret)
        digest = digest_file(packed)
    found = tools.call("read", source=str(target), key=secret)
    if found["graph"] != digest or "model_config.yaml" not in found["files"]:
        raise AsrflowError(
            f"{target.name} does not give back the graph and config that went into it. "
            "Try `asrflow riva-tools --reinstall`."
        )
    if key and tools.call("read", source=str(target), key=None)["graph"] is not None:
        raise AsrflowError(f"{target.name} opens without its key, so it is not published.")


@contextmanager
def _as_one_file(graph: Path, weights: Sequence[Path], packed: Path) -> Iterator[Path]:
    """A graph whose `weights` lie beside it goes in as nemo2riva packs it: as one tar file."""
    if weights:
        with tarfile.open(packed, "w") as archive:
            for path in (graph, *weights):
                header = tarfile.TarInfo(GRAPH if path == graph else path.name)
                header.size = path.stat().st_size
                with path.open("rb") as content:
                    archive.addfile(header, content)
    try:
        yield packed if weights else graph
    finally:
        packed.unlink(missing_ok=True)
