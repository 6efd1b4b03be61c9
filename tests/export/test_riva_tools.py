import gzip
import os
import re
import sys
import tarfile

import pytest
import yaml

from asrflow.base.errors import AsrflowError
from asrflow.base.files import digest_file
from asrflow.export.riva.archive import EncryptionKey, write_riva_file
from asrflow.export.riva.tools import FOLDER_VARIABLE, NVIDIA_PACKAGES, find_tools
from tests.support.export import needs_riva_tools
from tests.support.models.demo import MODEL

WEIGHTS = b"0123456789 weights "


@pytest.fixture
def write(tmp_path):
    (tmp_path / "graph.onnx").write_bytes(WEIGHTS * 1000)

    def run(key):
        sources = (MODEL, tmp_path / "graph.onnx", "EncDecCTCModelBPE")
        write_riva_file(find_tools(), tmp_path / "out.riva", *sources, key)
        return tmp_path / "out.riva"

    return run


def files_in(archive_path):
    with tarfile.open(archive_path) as archive:
        members = filter(tarfile.TarInfo.isfile, archive)
        return {os.path.basename(each.name): archive.extractfile(each).read() for each in members}


@needs_riva_tools
def test_the_archive_has_all_that_the_models_config_names_and_the_graph_for_weights(write):
    packed, original = files_in(write(None)), files_in(MODEL)
    manifest = yaml.safe_load(packed.pop("manifest.yaml"))
    entries, metadata = manifest["artifacts"], manifest["metadata"]
    assert entries.keys() == packed.keys()

    [graph] = (name for name, entry in entries.items() if entry.get("runtime") == "ONNX")
    assert packed.pop(graph) == WEIGHTS * 1000
    assert metadata["onnx_archive_format"] == entries[graph]["onnx_archive_format"]
    assert (metadata["runtime"], metadata["has_pytorch_checkpoint"]) == ("ONNX", False)

    named = re.findall(r"nemo:(\S+)", original["model_config.yaml"].decode())
    assert len(named) == 3
    assert packed == {name: original[name] for name in ("model_config.yaml", *named)}
    assert all(entries[name]["conf_path"] == name for name in packed)


@needs_riva_tools
@pytest.mark.slow
def test_a_key_really_encrypts(write, tmp_path):
    assert WEIGHTS in gzip.decompress(write(None).read_bytes())
    path = write(EncryptionKey("größer 'key'"))
    assert WEIGHTS not in gzip.decompress(path.read_bytes())
    graphs = [
        find_tools().call("read", source=str(path), key=key)["graph"]
        for key in ("größer 'key'", "another")
    ]
    assert graphs == [digest_file(tmp_path / "graph.onnx"), None]


@needs_riva_tools
def test_a_failure_in_the_tools_is_one_message(tmp_path):
    with pytest.raises(AsrflowError, match=r"(?s)absent.riva.*--reinstall"):
        find_tools().call("read", source=str(tmp_path / "absent.riva"), key=None)


@needs_riva_tools
def test_installed_tools_are_found_and_their_licence_is_named(cli):
    result = cli("riva-tools", "--json", "root=anywhere")
    assert (result.json["reused"], result.json["versions"]) == (True, NVIDIA_PACKAGES)
    assert "proprietary" in result.err
    assert [os.path.basename(path) for path in result.json["licences"]] == ["LICENSE.txt"] * 2
    installed = [path.name for path in find_tools().environment.glob("lib/*/site-packages/*")]
    assert not [name for name in installed if "pyindex" in name or name.startswith("torch")]


def test_a_key_shows_neither_in_its_repr_nor_in_its_fingerprint():
    key = EncryptionKey("open sesame")
    assert "sesame" not in repr(key) + key.fingerprint("a")
    others = (key.fingerprint("b"), EncryptionKey("open sesame!").fingerprint("a"))
    assert key.fingerprint("a") not in others


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """No tools, no Python 3.12 and no conda; returns the one folder on the path."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "tools"))
    monkeypatch.delenv("MAMBA_EXE", raising=False)
    monkeypatch.delenv("CONDA_EXE", raising=False)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no-python"))
    return tmp_path / "bin"


def test_with_no_python_the_message_says_what_to_install(cli, bare_machine):
    result = cli("riva-tools")
    assert result.status == 2
    assert "micromamba or conda" in result.err
    assert find_tools() is None


def test_a_refusing_shim_is_passed_over_and_conda_forge_is_asked(cli, bare_machine):
    for name in ("python3.12", "micromamba"):
        (bare_machine / name).write_text('#!/bin/sh\necho "no: $*" >&2\nexit 1\n')
        (bare_machine / name).chmod(0o755)
    result = cli("riva-tools")
    assert result.status == 2
    assert "python3.12 failed" not in result.err
    assert "--override-channels --channel conda-forge python=3.12" in result.err


@pytest.mark.parametrize("words", [("--python", "python3.7"), ("export.opset=19",)])
def test_bad_arguments_are_refused(cli, bare_machine, words):
    result = cli("riva-tools", *words)
    assert result.status == 2
    assert words[-1] in result.err


@pytest.mark.parametrize("name", ["environment/bin/python", "installed.json"])
def test_what_asrflow_did_not_make_in_the_tools_folder_stays(cli, bare_machine, tmp_path, name):
    (bare_machine / "micromamba").write_text("#!/bin/sh\nexit 1\n")
    (bare_machine / "micromamba").chmod(0o755)
    theirs = tmp_path / "tools" / name
    theirs.parent.mkdir(parents=True)
    theirs.write_text('{"mine": 1}')
    result = cli("riva-tools", "--reinstall")
    assert result.status == 2
    assert "no record of making it" in result.err
    assert theirs.read_text() == '{"mine": 1}'


def test_an_installation_that_failed_halfway_is_started_afresh(cli, bare_machine, tmp_path):
    (bare_machine / "micromamba").write_text(
        '#!/bin/sh\n/bin/mkdir "$4" && echo made >&2\nexit 1\n'
    )
    (bare_machine / "micromamba").chmod(0o755)
    for _ in range(2):
        assert "micromamba failed: made" in cli("riva-tools").err
