"""The files with which a new workspace starts."""

import shlex
import sys
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.base.files import replacing

# Where each template goes. Build tools would skip or obey a template with its final name.
_FILES = {
    "Makefile": "Makefile.in",
    ".gitignore": "gitignore.in",
    "conf/workspace.yaml": "workspace.yaml.in",
    "conf/experiment/example.yaml": "example.yaml.in",
}


def init_workspace(root: Path) -> dict[str, Any]:
    """Write the files that are not there yet."""
    if root.exists() and not root.is_dir():
        raise UserError(f"{root} is a file. Name a folder for the workspace.")
    written = [name for name, template in _FILES.items() if _write(root / name, template)]
    kept = [name for name in _FILES if name not in written]
    return {"path": str(root), "written": written, "kept": kept}


def _write(path: Path, template: str) -> bool:
    if path.exists() or path.is_symlink():
        return False
    text = (Path(__file__).parent / "templates" / template).read_text(encoding="utf-8")
    python = shlex.quote(sys.executable).replace("$", "$$").replace("#", r"\#")
    with replacing(path) as scratch:
        scratch.write_text(text.replace("@PYTHON@", python), encoding="utf-8")
    return True
