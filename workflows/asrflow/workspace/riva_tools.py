"""Installing NVIDIA's packages once, however many processes ask for them."""

from typing import Any

from asrflow.base.console import note
from asrflow.export.riva.tools import (
    LICENCE_NOTICE,
    NVIDIA_PACKAGES,
    RivaTools,
    find_tools,
    install_tools,
    tools_folder,
)
from asrflow.store.lease import lease


def obtain_riva_tools(python: str | None, reinstall: bool) -> dict[str, Any]:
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
