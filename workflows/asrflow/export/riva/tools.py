"""NVIDIA's packages that write `.riva` files, in a Python 3.12 environment of their own."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from asrflow.base.console import note
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.files import read_json, write_json
from asrflow.store.lease import lease

FOLDER_VARIABLE = "ASRFLOW_RIVA_TOOLS"
NVIDIA_PACKAGES = {"nvidia-eff": "0.6.7", "nvidia-eff-tao-encryption": "0.1.10"}
# What they import. What they declare is NVIDIA's build tooling, and is left out.
_SUPPORT_PACKAGES = ("cryptography", "ruamel.yaml", "wrapt")
_WORKER = Path(__file__).with_name("eff_worker.py")
_RECORD = "installed.json"
_MARKER = ".made-by-asrflow"
_IS_PYTHON_312 = "import sys; sys.exit(sys.version_info[:2] != (3, 12))"

LICENCE_NOTICE = (
    f"{' and '.join(NVIDIA_PACKAGES)} are NVIDIA's proprietary software. They come under NVIDIA's "
    "Software License Agreement for the Exchange File Format, not under asrflow's licence. "
    "Installing or using them accepts it; it forbids redistribution and reverse engineering."
)


@dataclass(frozen=True)
class RivaTools:
    folder: Path
    versions: dict[str, str]

    @property
    def environment(self) -> Path:
        return self.folder / "environment"

    @property
    def python(self) -> Path:
        return self.environment / "bin" / "python"

    @property
    def version(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in sorted(self.versions.items()))

    def licences(self) -> list[Path]:
        pattern = "lib/python3.12/site-packages/nvidia_eff*.dist-info/licenses/*"
        return sorted(self.environment.glob(pattern))

    def call(self, action: str, **arguments: Any) -> Any:
        """Run a function of `eff_worker`. Arguments go by pipe, so no process list shows a key."""
        request = json.dumps({"action": action, "arguments": arguments})
        done = _run(self.python, "-I", _WORKER, stdin=request)
        if done.returncode:
            raise AsrflowError(
                f"NVIDIA's packages in {self.folder} failed: {_last_words(done)}\n"
                "`asrflow riva-tools --reinstall` installs them afresh."
            )
        return json.loads(done.stdout)


def tools_folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE)
    default = user_data_path("asrflow") / "riva-tools"
    return Path(chosen).expanduser().absolute() if chosen else default


def find_tools() -> RivaTools | None:
    folder = tools_folder()
    try:
        versions = read_json(folder / _RECORD)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    tools = RivaTools(folder, versions)
    is_ours = isinstance(versions, dict) and versions.keys() == NVIDIA_PACKAGES.keys()
    return tools if is_ours and tools.python.exists() else None


def obtain_riva_tools(python: str | None, reinstall: bool) -> dict[str, Any]:
    """Installs them once, however many processes ask."""
    note(LICENCE_NOTICE)
    tools = found = None if reinstall else _current_tools()
    if tools is None:
        with lease(tools_folder() / ".lock", "installing the Riva tools"):
            installed_meanwhile = None if reinstall else _current_tools()
            tools = installed_meanwhile or install_tools(python)
    return {
        "path": str(tools.folder),
        "versions": tools.versions,
        "licences": [str(path) for path in tools.licences()],
        "reused": found is not None,
    }


def _current_tools() -> RivaTools | None:
    tools = find_tools()
    return tools if tools and tools.versions == NVIDIA_PACKAGES else None


def install_tools(python: str | None = None) -> RivaTools:
    """Make the environment afresh. It counts as installed only once NVIDIA's library has loaded."""
    tools = RivaTools(tools_folder(), NVIDIA_PACKAGES)
    if python and not _is_python_312(python):
        raise UserError(f"--python {python} does not run as Python 3.12, which the packages need.")
    _claim(tools)
    (tools.folder / _RECORD).unlink(missing_ok=True)
    _make_environment(tools.environment, [python] if python else list(_python_candidates()))
    note(f"Installing {tools.version} in {tools.folder}")
    _pip_install(tools, *_SUPPORT_PACKAGES)
    pins = [f"{name}=={version}" for name, version in NVIDIA_PACKAGES.items()]
    # Wheels only: a source package could pull in nvidia-pyindex, which rewrites pip's config.
    _pip_install(tools, "--no-deps", "--ignore-requires-python", *pins)
    versions = tools.call("versions", packages=list(NVIDIA_PACKAGES))
    write_json(tools.folder / _RECORD, versions)
    return RivaTools(tools.folder, versions)


def _claim(tools: RivaTools) -> None:
    """Installing deletes what was there, so it must be something that asrflow made."""
    marker = tools.folder / _MARKER
    if not marker.exists() and find_tools() is None:
        for path in filter(os.path.lexists, (tools.environment, tools.folder / _RECORD)):
            raise UserError(
                f"{path} exists, and asrflow has no record of making it. Move it away, or set "
                f"{FOLDER_VARIABLE} to a new folder."
            )
    tools.folder.mkdir(parents=True, exist_ok=True)
    marker.touch()


def _python_candidates() -> Iterator[str]:
    yield sys.executable
    for folder in os.get_exec_path():
        if found := shutil.which("python3.12", path=folder):
            yield found
    # pyenv's shim refuses to run a version that is installed but not selected.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from map(str, sorted(pyenv.glob("versions/3.12*/bin/python")))


def _is_python_312(python: str) -> bool:
    return bool(shutil.which(python)) and _run(python, "-I", "-c", _IS_PYTHON_312).returncode == 0


def _environment_commands(environment: Path, pythons: list[str]) -> Iterator[list[str | Path]]:
    for python in filter(_is_python_312, pythons):
        yield [python, "-I", "-m", "venv", environment]
    # Shell functions stand in for these programs, which then need not be on the path.
    managers = ("micromamba", "mamba", "conda", os.getenv("MAMBA_EXE"), os.getenv("CONDA_EXE"))
    packages = ["--override-channels", "--channel", "conda-forge", "python=3.12", "pip"]
    for manager in filter(None, dict.fromkeys(shutil.which(name) for name in managers if name)):
        yield [manager, "create", "--yes", "--prefix", environment, *packages]


def _make_environment(environment: Path, pythons: list[str]) -> None:
    failures = []
    for command in _environment_commands(environment, pythons):
        shutil.rmtree(environment, ignore_errors=True)
        note(f"Making a Python 3.12 environment with {command[0]}")
        done = _run(*command)
        if done.returncode == 0:
            return
        failures.append(f"\n{command[0]} failed: {_last_words(done)}")
    raise UserError(
        "NVIDIA's packages need Python 3.12, and none was found or could be made. Install "
        "Python 3.12 with its venv module, micromamba or conda, or name an interpreter with "
        "`asrflow riva-tools --python PATH`." + "".join(failures)
    )


def _pip_install(tools: RivaTools, *arguments: str) -> None:
    done = _run(tools.python, "-I", "-m", "pip", "install", "--only-binary", ":all:", *arguments)
    if done.returncode:
        raise AsrflowError(
            f"pip could not install into {tools.environment}: {_last_words(done)}\n"
            "It needs to reach a package index that has these wheels for this platform."
        )


def _run(*command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace")


def _last_words(done: subprocess.CompletedProcess[str]) -> str:
    lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
    return "\n".join(lines[-5:]) or f"exit status {done.returncode}"
