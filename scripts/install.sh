#!/bin/sh
# Install the project, given as pip's argument, into .venv. `make install` calls this.
# With --replace-torch after it, act only if TORCH_INDEX or the driver asks for another torch.
set -eu
project=$1
mode=${2:-}
python=${PYTHON:-python3}
pip=".venv/bin/python -m pip --disable-pip-version-check"
# Where the installed torch came from: an index's URL, or `default` for pip's own.
stamp=.venv/torch-index
cuda_12=https://download.pytorch.org/whl/cu126

ask_gpus() { nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null; }

# Prints nothing where neither the user nor a driver asks for a build.
wanted_index() {
  if [ -n "${TORCH_INDEX:-}" ]; then
    echo "$TORCH_INDEX"
    return
  fi
  driver=$(ask_gpus driver_version | grep -E '^[0-9]+\.' | head -n 1)
  [ -n "$driver" ] || return 0
  # As 75 for 7.5. Old drivers cannot tell.
  capabilities=$(ask_gpus compute_cap | grep -E '^[0-9]+\.[0-9]' | tr -cd '0-9\n' | sort -n)
  oldest=$(echo "$capabilities" | head -n 1)
  newest=$(echo "$capabilities" | tail -n 1)
  if [ "${driver%%.*}" -ge 580 ] && [ "${oldest:-75}" -ge 75 ]; then
    echo default # PyPI's torch is built for CUDA 13
  elif [ "${driver%%.*}" -ge 525 ] && [ "${newest:-0}" -lt 100 ]; then
    echo $cuda_12
  else
    cat >&2 <<EOF
error: no build of torch suits NVIDIA driver $driver with these GPUs. CUDA 13 needs driver 580 and
compute capability 7.5; CUDA 12.6 needs driver 525 and a card older than Blackwell. Update the
driver, or name a build: make install TORCH_INDEX=https://download.pytorch.org/whl/cpu
EOF
    exit 2
  fi
}

# install_torch INDEX [PIP OPTION...]. It comes by itself, so that NeMo pulls in no other build.
install_torch() {
  from=$1
  shift
  [ "$from" = default ] || set -- "$@" --index-url "$from"
  $pip install "$(grep '^torch==' constraints.txt)" "$@"
}

install_project() { $pip install --constraint "$1" --editable "$project"; }

if [ "$mode" = --replace-torch ]; then
  if [ -f .venv/existing-torch.txt ]; then
    [ -z "${TORCH_INDEX:-}" ] || echo "warning: TORCH_INDEX is ignored, as .venv builds on the" \
      "NeMo and torch of another Python. Delete .venv, and name one without NeMo in PYTHON=." >&2
    exit
  fi
  index=$(wanted_index)
  if [ -n "$index" ] && [ "$index" != "$(cat $stamp 2>/dev/null)" ]; then
    echo "Replacing torch with the build from the index: $index"
    # pip takes any build for the pinned version, and two CUDA versions' libraries share files.
    install_torch "$index" --force-reinstall
    install_project constraints.txt
    echo "$index" >$stamp
  fi
  exit
fi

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
  install_project .venv/existing-torch.txt
  exit
fi
if [ -f $stamp ] || [ -f .venv/installed ]; then
  # This changes nothing unless the pinned version has moved.
  install_torch "$(cat $stamp 2>/dev/null || echo "${TORCH_INDEX:-default}")"
else
  index=$(wanted_index)
  install_torch "${index:-default}"
  echo "${index:-default}" >$stamp
fi
install_project constraints.txt
