"""Corpora on a real S3 server, moto's, which runs on the loopback."""

import json
import logging
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import pytest

from asrflow.base.bundle import DEMO_DIR
from asrflow.base.errors import UserError
from asrflow.corpus.records import Broken
from tests.support.corpora import merge_in, write_clip, write_lines
from tests.support.training import frozen_job, result_of, small_job


class Server:
    """It counts downloads, and can refuse requests."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server

        self._s3, self.downloads, self.refusals = create_backend_app("s3"), Counter(), []
        self.http = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url, self.numbers = f"http://127.0.0.1:{self.http.port}", count()
        threading.Thread(target=self.http.serve_forever, daemon=True).start()

    def _answer(self, request, respond):
        if self.refusals:
            respond(self.refusals.pop(), [("Content-Length", "0")])
            return []
        if request["REQUEST_METHOD"] == "GET" and "list-type" not in request["QUERY_STRING"]:
            self.downloads[request["PATH_INFO"].rpartition("/")[2]] += 1
        return self._s3(request, respond)


@pytest.fixture(scope="module")
def server():
    from botocore.session import Session
    from fsspec import filesystem

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "ENDPOINT_URL": server.url,
            "ACCESS_KEY_ID": "key-of-the-test",
            "SECRET_ACCESS_KEY": "secret-of-the-test",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("ASRFLOW_SIGNED_URLS", "{}")
        server.client = Session().create_client("s3")
        yield server
    filesystem("s3").clear_instance_cache()
    server.http.shutdown()


@pytest.fixture
def bucket(server):
    server.client.create_bucket(Bucket=(name := f"speech{next(server.numbers)}"))
    server.refusals.clear()
    return name


def upload(server, bucket, folder):
    for file in filter(Path.is_file, folder.rglob("*")):
        key = str(file.relative_to(folder))
        server.client.put_object(Bucket=bucket, Key=key, Body=file.read_bytes())
    server.downloads.clear()


def write_rows(folder, names):
    for name in names:
        write_clip(folder / "clips" / name)
    rows = [{"audio_filepath": f"clips/{name}", "text": "good morning"} for name in names]
    return write_lines(folder / "rows.json", rows)


def merge_of(source, root):
    dev = write_rows(root / "held", ["dev.wav"])
    return merge_in(root, train=source, dev=dev, max_bad_fraction=0.5)


@pytest.mark.parametrize("others", [2, 30], ids=["asked for", "listed"])
@pytest.mark.parametrize("name", ["rows.json", ""], ids=["manifest", "folder"])
def test_only_what_has_changed_is_downloaded_again(server, bucket, tmp_path, name, others):
    write_rows(data := tmp_path / "data", ["größe 1.wav", *(f"{n}.wav" for n in range(others))])
    upload(server, bucket, data)

    def merged():
        server.downloads.clear()
        return merge_of(f"s3://{bucket}/{name}", tmp_path)

    def ids(merge):
        return [row.fields["audio_id"] for row in merge.rows()]

    first = merged()
    assert ids(first) == ids(merge_of(data / "rows.json", tmp_path / "local"))
    assert set(server.downloads.values()) == {1}
    assert (merged().reused, server.downloads) == (True, {})

    write_clip(data / "clips" / "0.wav", seed="another")
    upload(server, bucket, data)
    server.client.delete_object(Bucket=bucket, Key="clips/1.wav")
    changed = merged()
    assert server.downloads == {"0.wav": 1}
    assert len(set(ids(changed)) - set(ids(first))) == 1
    assert [(row["line"], row["reason"]) for row in changed.rejected] == [(3, Broken.MISSING)]


@pytest.mark.slow
def test_the_demo_has_the_same_key_from_a_bucket(server, bucket, tmp_path):
    upload(server, bucket, DEMO_DIR)
    on_disk = frozen_job(f"root={tmp_path / 'disk'}")
    train = ",".join(f"s3://{bucket}/train_{n}.json" for n in ("home", "kitchen", "travel"))
    sets = (f"corpus.{split}=s3://{bucket}/{split}.json" for split in ("dev", "test"))
    remote = frozen_job(f"root={tmp_path / 'bucket'}", f"corpus.train=[{train}]", *sets)
    assert remote.run_folder.name == on_disk.run_folder.name


def test_no_signature_is_stored_or_shown(server, bucket, cli, tmp_path):
    def sign(key, seconds):
        asked = {"Bucket": bucket, "Key": key}
        return server.client.generate_presigned_url("get_object", asked, seconds)

    def merged(seconds):
        rows = [
            {"audio_filepath": (url := sign(f"clips/{n}.wav", seconds)), "text": "yes", "from": url}
            for n in range(4)
        ]
        write_lines(data / "rows.json", [*rows, json.dumps(rows[0])[:-1]])
        upload(server, bucket, data)
        words = (f"corpus.train={sign('rows.json', seconds)}", "corpus.max_bad_fraction=0.5")
        return cli("merge", *words, f"root={root}", "corpus.min_chars_per_second=null")

    data, root = tmp_path / "data", tmp_path / "root"
    write_rows(data, ["0.wav", "1.wav", "2.wav"])
    results = [merged(600), merged(900)]
    assert [result.status for result in results] == [0, 0]
    assert [*server.downloads] == ["rows.json", "3.wav"], "the manifest and the missing clip"
    [merge] = root.glob("artifacts/merge/*")
    assert len((merge / "rejected.jsonl").read_text().splitlines()) == 2
    files = [file for file in root.rglob("*") if file.is_file() and file.name != "rows.json"]
    written = [*(r.out + r.err for r in results), *(f.read_text("latin-1") for f in files)]
    assert not [text for text in written if "Signature" in text or "key-of-the-test" in text]


@pytest.mark.parametrize("is_web", [False, True])
def test_a_refused_login_is_one_error_and_a_hiccup_none(server, bucket, tmp_path, is_web):
    write_rows(data := tmp_path / "data", ["0.wav", "1.wav"])
    upload(server, bucket, data)
    for key in ("rows.json", "clips/0.wav", "clips/1.wav"):
        server.client.put_object_acl(Bucket=bucket, Key=key, ACL="public-read")
    top = f"{server.url}/{bucket}" if is_web else f"s3://{bucket}"
    server.refusals += ["403 Forbidden"] * 20
    with pytest.raises(UserError, match=r"access to .*/rows\.json is refused"):
        merge_of(f"{top}/rows.json", tmp_path)
    server.refusals[:] = ["503 Busy"] * 2
    assert len(merge_of(f"{top}/rows.json", tmp_path).rows()) == 2
    with pytest.raises(UserError, match=r"none\.json does not exist"):
        merge_of(f"{top}/none.json", tmp_path)


@pytest.mark.slow
def test_shards_in_a_bucket_train_the_same_model(server, bucket, tmp_path):
    from asrflow.acoustic.model.weights import describe_weight_difference

    words = small_job(tmp_path, "trainer.max_steps=4", "shard.enabled=true", "batch.workers=2")
    words += ["shard.rows_per_shard=10"]
    local = frozen_job(*words)
    remote = frozen_job(*words, f"shard.url=s3://{bucket}/shards", f"root={tmp_path / 'other'}")
    assert not [*(tmp_path / "other").rglob("*.tar")]
    assert server.client.list_objects_v2(Bucket=bucket)["KeyCount"] == 3
    for job in (local, remote):
        result_of(job)
    models = (job.run_folder / "model.nemo" for job in (local, remote))
    assert describe_weight_difference(*models) is None


def test_a_folder_on_a_web_server_is_copied_whole(tmp_path):
    write_rows(tmp_path / "site" / "talks", ["größe 1.wav", "2.wav"])
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        merged = merge_of(f"http://127.0.0.1:{web.server_port}/talks/", tmp_path)
        web.shutdown()
    assert (len(merged.rows()), merged.rejected) == (2, [])
