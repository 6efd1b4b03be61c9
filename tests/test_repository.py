"""Rules that the repository itself keeps."""

import ast
import re
import subprocess
import sys
from collections import Counter

from tests.conftest import REPOSITORY
from tests.plugins.forbid_skips import NO_REAL_CORPORA

MOST_FILES = 16
MAY_HOLD_MORE = ("workflows/asrflow/cli/commands", "tests/fixtures")

SKIPPING_TESTS = f"""
import pytest
def test_corpora(): pytest.skip({NO_REAL_CORPORA!r})
def test_program(): pytest.skip("needs a program")
@pytest.mark.skip
def test_marked(): pass
@pytest.mark.xfail
def test_known_to_fail(): assert False
"""


def test_no_folder_is_a_heap_of_files():
    counts = Counter(
        path.parent.relative_to(REPOSITORY)
        for top in ("workflows", "tests", "benchmarks", "conf", "docs")
        for path in (REPOSITORY / top).rglob("[!.]*")
        if path.is_file() and path.suffix != ".pyc"
    )
    heaps = {
        str(folder): count
        for folder, count in counts.items()
        if count > MOST_FILES and not any(map(folder.is_relative_to, MAY_HOLD_MORE))
    }
    assert counts
    assert heaps == {}


def test_the_source_opens_no_socket_of_its_own():
    """Ranks meet in torch's store. A `Pipe` to a child has no address, and so is allowed."""
    serving = re.compile(
        r"socket(server)?\b|http\.server|multiprocessing\.(managers|connection(?!\.(Connection|wait)))"
    )
    used = set()
    for path in (REPOSITORY / "workflows").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names):
                    used |= {each.name + (" renamed" if each.asname else "") for each in names}
                case ast.ImportFrom(module, names):
                    used |= {f"{module}.{each.name}" for each in names}
                case ast.Attribute(ast.Name("socket"), name):
                    used.add(f"socket.{name}")
    assert set(filter(serving.match, used)) == {"socket", "socket.gethostname"}


def test_ci_lets_only_the_tests_of_real_corpora_skip(tmp_path):
    (tmp_path / "test_some.py").write_text(SKIPPING_TESTS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('no_such')")
    plugin = ["--disable-plugin-autoload", "-p", "tests.plugins.forbid_skips"]
    command = [sys.executable, "-m", "pytest", *plugin, "--continue-on-collection-errors", tmp_path]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 1
    assert "1 failed, 1 skipped, 1 xfailed, 2 errors" in done.stdout
