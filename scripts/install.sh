#!/bin/sh
# Install the project, given as pip's argument, into .venv. `make install` calls this.
set -eu
project=$1
python=${PYTHON:-python3}
pip=".venv/bin/python -m pip --disable-pip-version-check"

if [ ! -x .venv/bin/pip ]; then
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "error: asrflow needs Python 3.11 or newer. Name one with PYTHON=python3.11." >&2
    exit 2
  fi
  "$python" -m venv .venv
  # Where NeMo is installed already, build on it. Unlike --system-site-packages, a path file
  # also works when that installation is itself a virtual environment.
  "$python" - "$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')" <<'EOF'
import sys
from importlib import metadata
from pathlib import Path

try:
    torch = metadata.version("torch")
    nemo = metadata.version("nemo_toolkit")
except metadata.PackageNotFoundError:
    sys.exit()
print(f"Building on the installed NeMo {nemo}, and leaving torch {torch} as it is.")
folders = [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
lines = [f"import site; site.addsitedir({folder!r})\n" for folder in folders]
Path(sys.argv[1], "existing-nemo.pth").write_text("".join(lines))
Path(".venv/existing-torch.txt").write_text(f"torch==={torch}\n")
EOF
fi

if [ -f .venv/existing-torch.txt ]; then
  constraints=.venv/existing-torch.txt
else
  constraints=constraints.txt
  # torch comes first and by itself, so that NeMo does not pull in another build.
  $pip install "$(grep '^torch==' $constraints)" ${TORCH_INDEX:+--index-url "$TORCH_INDEX"}
fi
$pip install --constraint $constraints --editable "$project"
