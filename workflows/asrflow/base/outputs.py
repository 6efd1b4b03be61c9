"""Writing to paths that the user names, without destroying a file of theirs."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.base.files import digest_file, replacing


@dataclass(frozen=True)
class OutputFiles:
    """Replaces only a file that was written here and is unchanged since, unless `force`d.

    The proof is a receipt in `cache_dir`, with the digest of what was last written to the path.
    """

    cache_dir: Path
    force: bool = False

    def check(self, path: Path) -> None:
        """Refuse now what `write` would refuse after the work."""
        if not path.exists():
            return
        if not path.is_file():
            raise UserError(f"{path} is a folder or a device. Name a file.")
        if self.force or not path.stat().st_size:
            return
        receipt = self._receipt(path)
        # A damaged receipt is as good as none.
        if receipt.is_file() and (written := receipt.read_bytes()).isalnum():
            if written == digest_file(path).encode():
                return
            problem = "has changed since asrflow wrote it"
        else:
            problem = "exists, and this workspace has no record of writing it"
        raise UserError(f"{path} {problem}. Name another path, or replace it with --force.")

    def write(self, path: Path, text: str) -> None:
        """Write UTF-8, whole or not at all. A link stays, and its target is written."""
        data = text.encode(errors="backslashreplace")
        if not (path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data):
            self.check(path)
            with replacing(path.resolve()) as scratch:
                scratch.write_bytes(data)
        # A workspace may be read-only. Replacing the file then takes --force.
        with suppress(OSError), replacing(self._receipt(path)) as scratch:
            scratch.write_text(hashlib.sha256(data).hexdigest())

    def _receipt(self, path: Path) -> Path:
        return self.cache_dir / "outputs" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
