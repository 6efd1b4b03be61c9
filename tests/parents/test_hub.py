"""Published models, from a server on this machine that answers as the Hub does."""

import json
import threading
import zlib
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from asrflow.acoustic.published.hub import PUBLISHED_NAME, fetch_model
from tests.parents.stand_ins import weightless

_CHUNK = 2**16


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0].lstrip("/")
        content = hub.files.get(path.replace("/resolve/main/", "/"))
        if path.startswith("api/models/"):
            repository = path.removeprefix("api/models/").removesuffix("tree/main")
            names = [name.removeprefix(repository) for name in hub.files if repository in name]
            listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]
            content = json.dumps(listing).encode() if names else None
        if content is None or (hub.is_gated and "/resolve/" in path):
            self.send_response(404 if content is None else 401)
            self.send_header("X-Error-Code", "RepoNotFound" if content is None else "GatedRepo")
            self.end_headers()
            return
        first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        self.send_response(206 if first else 200)
        self.send_header("Content-Length", str(len(content) - first))
        self.send_header("ETag", f'"{zlib.crc32(content)}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        if self.command == "HEAD":
            return
        hub.starts.append(first)
        with suppress(ConnectionError):
            for start in range(first, min(len(content), first + hub.most_bytes), _CHUNK):
                self.wfile.write(content[start : start + _CHUNK])
                hub.bytes_sent += _CHUNK

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from huggingface_hub import constants

    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.files, server.bytes_sent, server.starts = {}, 0, []
    server.most_bytes, server.is_gated = 2**40, False
    server.url = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_CACHE": str(tmp_path / "hf"),
        "HF_ASSETS_CACHE": str(tmp_path / "assets"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_hub_name_is_fetched_once(cli, hub, few_clips, tmp_path):
    content = hub.files["owner/model/other_name.nemo"] = weightless(tmp_path / "a").read_bytes()
    command = ("tokenizer", "--json", f"root={tmp_path}", *few_clips.overrides)
    assert cli(*command, "init_from=owner/model").json["tokenizer"]["metrics"]["vocab_size"] == 40
    assert (tmp_path / "cache/hub/owner--model.nemo").read_bytes() == content
    hub.files.clear()
    assert cli(*command, "init_from=owner/model").json["tokenizer"]["reused"]


@pytest.mark.parametrize(
    ("command", "changes", "message"),
    [
        ("train init_from=a/b", {"encoder._target_": "ConvASREncoder"}, "encoder ConvASREncoder"),
        ("train init_from=a/b", {"preprocessor.sample_rate": 8000}, "audio at 8000 Hz"),
        (
            "evaluate --from a/b",
            {"decoder._target_": "MultiSoftmaxDecoder", "target": "Nest"},
            "has no CTC output or transducer",
        ),
    ],
)
def test_what_cannot_be_used_is_refused_before_its_weights_come(
    cli, hub, tmp_path, command, changes, message
):
    size = 50 * 2**20
    hub.files["a/b/b.nemo"] = weightless(tmp_path / "a", None, changes, size).read_bytes()
    result = cli(*command.split(), f"root={tmp_path}")
    assert (result.status, message in result.err) == (2, True)
    assert hub.bytes_sent < size / 2
    assert not list(tmp_path.glob("cache/hub/*"))


def test_another_workspace_takes_it_from_the_hubs_cache_with_no_network(hub, tmp_path, monkeypatch):
    content = hub.files["owner/model/other_name.nemo"] = weightless(tmp_path / "a").read_bytes()
    fetch_model("owner/model", tmp_path / "one", lambda _: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert fetch_model("hf:owner/model", tmp_path / "two", lambda _: None).read_bytes() == content


@pytest.mark.slow
def test_a_dropped_connection_is_resumed(hub, tmp_path):
    content = hub.files["a/b/b.nemo"] = weightless(tmp_path / "a", None, (), 2**25).read_bytes()
    hub.most_bytes = 25 * 2**20
    assert fetch_model("a/b", tmp_path, lambda _: None).read_bytes() == content
    assert hub.starts[-1] > 0


@pytest.mark.parametrize(
    ("files", "is_gated", "message"),
    [
        ([], False, "Check the name"),
        (["model.safetensors"], False, "holds no .nemo file"),
        (["x.nemo", "y.nemo"], False, "several models (x.nemo, y.nemo)"),
        (["b.nemo"], True, "set HF_TOKEN"),
    ],
)
def test_a_failed_download_leaves_nothing(cli, hub, tmp_path, files, is_gated, message):
    content, hub.is_gated = weightless(tmp_path / "a").read_bytes(), is_gated
    hub.files |= {f"a/b/{name}": content for name in files}
    result = cli("train", "init_from=a/b", f"root={tmp_path}")
    assert result.status == 2
    assert message in result.err
    assert not list(tmp_path.glob("cache/hub/*"))


@pytest.mark.slow
def test_names_of_nemos_catalogue(cli, hub, few_clips, tmp_path, monkeypatch):
    from nemo.collections.asr.models import ASRModel, SpeechEncDecSelfSupervisedModel

    names = []
    for kind in (ASRModel, SpeechEncDecSelfSupervisedModel):
        listed = [
            replace(model, location=f"{hub.url}/ngc/{model.pretrained_model_name}.nemo")
            for model in kind.list_available_models()
        ]
        names += [model.pretrained_model_name for model in listed]
        monkeypatch.setattr(kind, "list_available_models", lambda listed=listed: listed)
    monkeypatch.setenv("NEMO_CACHE_DIR", str(tmp_path / "nemo"))
    conformers = [name for name in names if "conformer" in name or "parakeet" in name]
    assert len(conformers) > 50
    assert all(map(PUBLISHED_NAME.fullmatch, conformers))

    content = weightless(tmp_path / "a").read_bytes()
    hub.files["ngc/parakeet-tdt_ctc-110m.nemo"] = content
    hub.files["ngc/ssl_en_conformer_large.nemo"] = content
    hub.files["nvidia/parakeet-unlisted/parakeet-unlisted.nemo"] = content
    cached = tmp_path / "nemo/stt_de_conformer_ctc_large/0a1b/stt_de_conformer_ctc_large.nemo"
    cached.parent.mkdir(parents=True)
    cached.write_bytes(content)
    for name in (
        "parakeet-tdt_ctc-110m",
        "ssl_en_conformer_large",
        "parakeet-unlisted",
        cached.stem,
    ):
        result = cli("merge", f"root={tmp_path}", *few_clips.overrides, f"init_from={name}")
        assert result.status == 0, result.err
        assert (tmp_path / f"cache/hub/{name}.nemo").read_bytes() == content
