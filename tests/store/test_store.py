import json
import os
import shutil
import subprocess

import pytest

from asrflow.base.errors import AsrflowError, UserError
from asrflow.lineage.verify import verify_store
from asrflow.store import integrity, lease
from asrflow.store.artifact import DamagedArtifact, job_key
from asrflow.store.store import Store
from tests.support.toy_store import (
    flip_a_byte,
    put,
    rewrite_record,
    run_until_killed,
    start_python,
    toy_job,
)
from tests.support.waiting import wait_until


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def test_the_key_formula_is_pinned():
    assert job_key("train", 1, {"b": [1, 2.5], "a": "ö"}, {"text": "ab"}) == "af37b50580371200"


def test_each_part_of_a_job_moves_its_key_but_their_order_does_not():
    key = job_key("train", 1, {"a": 1, "b": 2}, {"text": "x"})
    assert key == job_key("train", 1, {"b": 2, "a": 1}, {"text": "x"})
    assert key not in {
        job_key("lm", 1, {"a": 1, "b": 2}, {"text": "x"}),
        job_key("train", 2, {"a": 1, "b": 2}, {"text": "x"}),
        job_key("train", 1, {"a": 1, "b": 3}, {"text": "x"}),
        job_key("train", 1, {"a": 1, "b": 2}, {"text": "y"}),
    }


def test_an_artifact_is_built_once_and_records_what_made_it(store):
    merge = put(store, "merge")
    built, reused = store.obtain(toy_job(inputs=[merge]), {"seed": 3})
    assert not reused
    assert store.obtain(toy_job(build=pytest.fail), {}) == (built, True)
    record = json.loads((built.path / "artifact.json").read_text())
    assert record["format_version"] == 2
    assert record["config"] == {"seed": 3}
    assert record["inputs"] == {"merge": {"stage": "merge", "key": merge.key}}
    assert record["files"]["file.txt"]["bytes"] == len("weights")
    assert "torch" in record["packages"]
    assert record["hardware"]["cores"] >= 1


def test_a_failed_build_leaves_nothing(store):
    def fail(folder):
        (folder / "half").write_text("half")
        raise UserError("bad input")

    with pytest.raises(UserError, match="bad input"):
        store.obtain(toy_job(build=fail), {})
    assert not list((store.folder / "train").iterdir())
    assert put(store).metrics == {"length": 7}


RACER = """
import sys, time
from pathlib import Path
from asrflow.store.store import Store
from tests.support.toy_store import toy_job

def build(folder):
    with open(root / "builds.txt", "a") as log:
        print("built", file=log)
    time.sleep(0.5)
    return {}

root = Path(sys.argv[1])
print("ready", flush=True)
input()
print(Store(root).obtain(toy_job(build=build), {})[1])
"""


def test_six_processes_racing_for_one_artifact_build_it_once(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [start_python(RACER, store.root, **pipes) for _ in range(6)]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 6
    for racer in racers:
        print(file=racer.stdin, flush=True)
    answers = sorted(racer.communicate()[0].strip() for racer in racers)
    assert answers == ["False"] + ["True"] * 5
    assert (store.root / "builds.txt").read_text() == "built\n"


@pytest.mark.slow
def test_a_kill_before_any_write_leaves_a_sound_store_that_the_next_run_completes(tmp_path):
    for writes in range(1, 200):
        store = Store(tmp_path / str(writes))
        store.root.mkdir()
        if not run_until_killed(lambda s=store: put(s, name="a") and 0, store.root, writes):
            break
        assert verify_store(store).damaged == {}
        assert (put(store, name="a").path / "file.txt").read_text() == "weights"
        assert not store.leftovers()
    assert 10 < writes < 199


def _claim_from_another_host(folder, age):
    folder.mkdir(parents=True, exist_ok=True)
    claim = folder / str(len(os.listdir(folder)) + 1)
    claim.write_text(json.dumps({"host": "node7", "pid": 1, "started": 0}))
    os.utime(claim, (0, claim.stat().st_mtime - age))


def test_a_holder_on_another_host_counts_until_its_heartbeat_is_old(tmp_path):
    _claim_from_another_host(tmp_path / "fresh", age=1)
    _claim_from_another_host(tmp_path / "stale", age=lease.LEASE_SECONDS + 1)
    assert lease.current_holder(tmp_path / "fresh")["host"] == "node7"
    with lease.lease(tmp_path / "stale", "testing"):
        assert lease.current_holder(tmp_path / "stale")["pid"] == os.getpid()
    assert lease.current_holder(tmp_path / "stale") is None


def test_a_holder_keeps_beating(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.01)
    with lease.lease(tmp_path, "testing"):
        os.utime(tmp_path / "1", (5, 5))
        assert wait_until(lambda: (tmp_path / "1").stat().st_mtime > 5)


def test_a_holder_that_was_taken_for_dead_publishes_nothing(store):
    def stall(folder):
        _claim_from_another_host(store.lock_folder("train", job.key), age=0)
        return {}

    job = toy_job(build=stall)
    with pytest.raises(AsrflowError, match="another took over"):
        store.obtain(job, {})
    assert not store.folders()


def _edit_a_metric(folder):
    record = folder / "artifact.json"
    record.write_text(record.read_text().replace('"length": 7', '"length": 8'))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: flip_a_byte(folder / "file.txt"), "file.txt has changed"),
        (lambda folder: (folder / "file.txt").write_text("w"), "file.txt has 1 bytes, not 7"),
        (lambda folder: (folder / "file.txt").unlink(), "file.txt is missing"),
        (lambda folder: (folder / "artifact.json").unlink(), "artifact.json is missing"),
        (lambda folder: (folder / "artifact.json").write_text('{"a'), "cannot be read"),
        (lambda folder: (folder / "artifact.json").write_text("[]"), "cannot be read"),
        (lambda folder: rewrite_record(folder, files=None), "files"),
        (lambda folder: rewrite_record(folder, key="0" * 16), "is that of train/0000"),
        (_edit_a_metric, "artifact.json has changed"),
    ],
)
def test_damage_is_reported_by_verify_and_refused_on_use(store, cli, damage, message):
    put(store, "merge")
    damage((artifact := put(store)).path)
    result = cli("verify", f"root={store.root}")
    assert result.status == 1
    assert message in result.out
    assert "1 of 2 artifacts are damaged" in result.out
    with pytest.raises(DamagedArtifact, match=message):
        put(store)
    shutil.rmtree(artifact.path)
    assert put(store).key == artifact.key


def test_a_large_artifact_is_hashed_again_only_after_a_write(store, monkeypatch):
    monkeypatch.setattr(integrity, "ALWAYS_HASHED_BYTES", 0)
    path = put(store).path / "file.txt"
    with monkeypatch.context() as patch:
        patch.setattr(integrity, "digest_file", pytest.fail)
        put(store)
    flip_a_byte(path)
    with pytest.raises(DamagedArtifact):
        put(store)


def test_verify_can_be_held_to_one_lineage_and_mentions_stray_files(store, cli):
    merge = put(store, "merge")
    put(store, inputs=[merge], name="good")
    flip_a_byte(put(store, text="other").path / "file.txt")
    (merge.path / "notes.txt").touch()
    result = cli("verify", "good", f"root={store.root}", "--json")
    assert result.json == {"checked": 2, "damaged": {}}
    assert "notes.txt" in result.err


@pytest.mark.parametrize("command", ["show", "verify", "gc", "reproduce", "report"])
def test_a_newer_format_is_refused(store, cli, command):
    (put(store).path / "artifact.json").write_text('{"format_version": 3}')
    result = cli(command, f"root={store.root}")
    assert result.status == 2
    assert "format version 3" in result.err
    assert "Upgrade asrflow" in result.err


def test_list_goes_on_past_what_it_cannot_read(store, cli):
    (put(store).path / "artifact.json").write_text('{"format_version": 3}')
    sound = put(store, text="other", name="kept")
    result = cli("list", f"root={store.root}", "--json")
    assert [(a["key"], a["names"]) for a in result.json["artifacts"]] == [(sound.key, ["kept"])]
    assert "format version 3" in result.err


def test_a_root_that_is_a_file_is_refused(tmp_path, cli):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="is a file"):
        put(Store(tmp_path / "file"))
    assert cli("list", f"root={tmp_path / 'file'}").status == 2
