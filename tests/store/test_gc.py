import json
import shutil
import subprocess

import pytest

from asrflow.store.garbage import delete_garbage, find_garbage
from asrflow.store.lease import lease
from asrflow.store.store import Store
from tests.support.small_corpus import SmallCorpus
from tests.support.toy_store import put, run_until_killed, start_python

READER = """
import sys
from pathlib import Path
from asrflow.store.store import Store

print(Store(Path(sys.argv[1])).find("train", sys.argv[2]).key, flush=True)
input()
"""


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "workspace")


@pytest.fixture
def gc(cli, store):
    return lambda *flags: cli("gc", f"root={store.root}", "--json", *flags).json


def keys(store):
    return {folder.name for folder in store.folders()}


def reading(store, artifact):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    reader = start_python(READER, store.root, artifact.key, **pipes)
    assert reader.stdout.readline().strip() == artifact.key
    return reader


def test_it_keeps_names_and_their_inputs_and_deletes_only_when_told(store, gc):
    merge = put(store, "merge")
    tokenizer = put(store, "tokenizer", inputs=[merge])
    named = put(store, "train", inputs=[tokenizer], name="best")
    unnamed = put(store, "train", "other", inputs=[tokenizer])
    shown = gc()
    assert [item["key"] for item in shown["artifacts"]] == [unnamed.key]
    assert unnamed.path.exists()
    assert gc("--delete")["bytes"] == shown["bytes"] > 0
    assert keys(store) == {merge.key, tokenizer.key, named.key}


def test_forgetting_a_name_frees_what_only_it_kept(store, gc, cli):
    merge = put(store, "merge")
    kept = put(store, inputs=[merge], name="kept")
    put(store, text="other", inputs=[merge], name="old")
    assert len(gc("--forget", "old")["artifacts"]) == 1
    assert "old" in store.names()
    gc("--forget", "old", "--delete")
    assert keys(store) == {merge.key, kept.key}
    assert cli("gc", f"root={store.root}", "--forget", "..", "--delete").status == 2


def test_what_a_live_process_reads_is_kept_until_it_dies(store, gc):
    model = put(store, inputs=[put(store, "merge")])
    with reading(store, model) as reader:
        assert gc("--delete")["artifacts"] == []
        reader.kill()
    assert len(gc("--delete")["artifacts"]) == 2


def test_what_is_named_or_read_after_the_search_is_still_kept(store):
    merge = put(store, "merge")
    read, named = put(store, inputs=[merge]), put(store, text="other")
    garbage = find_garbage(store, wanted=())
    store.give_name("late", named)
    with reading(store, read) as reader:
        assert delete_garbage(store, garbage) == []
        reader.kill()
    assert keys(store) == {merge.key, read.key, named.key}


def test_the_inputs_of_an_unfinished_run_are_kept(store, gc):
    tokenizer = put(store, "tokenizer")
    job = store.root / "runs" / ("a" * 16) / "job.json"
    job.parent.mkdir(parents=True)
    job.write_text(json.dumps({"inputs": {"tokenizer": tokenizer.key}}))
    assert gc("--delete")["artifacts"] == []


def test_scratch_folders_go_unless_their_build_is_alive(store, gc):
    dead, alive = (store.folder / "train" / f".{digit * 16}.0.partial" for digit in "01")
    for folder in (dead, alive):
        folder.mkdir(parents=True)
    with lease(store.lock_folder("train", "1" * 16), "building"):
        gc("--delete")
    assert store.leftovers() == [alive]


def test_nothing_outside_artifacts_is_touched_even_through_links(store, gc, tmp_path):
    outside = tmp_path / "outside"
    elsewhere = put(Store(outside), "lm")
    (put(store).path / "link").symlink_to(outside)
    (store.folder / "train" / ("f" * 16)).symlink_to(elsewhere.path)
    (store.folder / "lm").symlink_to(elsewhere.path.parent)
    (store.folder / "converted").symlink_to(elsewhere.path.parent)
    before = sorted(outside.rglob("*"))
    gc("--delete")
    assert sorted(outside.rglob("*")) == before
    assert not store.folders("train")


def test_a_killed_gc_leaves_no_half_of_an_artifact(store, cli):
    for writes in range(1, 100):
        shutil.rmtree(store.root, ignore_errors=True)
        put(store)
        garbage = find_garbage(store, wanted=())
        if not run_until_killed(
            lambda g=garbage: delete_garbage(store, g) and 0, store.root, writes
        ):
            break
        assert cli("verify", f"root={store.root}").status == 0
    assert 3 < writes < 99


def test_converted_audio_is_verified_and_goes_with_its_last_merge(store, gc, cli, tmp_path):
    corpus = SmallCorpus.write(tmp_path / "data", train=3, held_out=1, suffix="mp3")
    words = [f"root={store.root}", *corpus.overrides]
    assert cli("merge", *words).status == 0
    corpus.replace_audio("train0.mp3")
    assert cli("merge", *words).status == 0
    assert len(list(store.folder.glob("converted/*/*"))) == 6
    shown = gc()
    assert gc("--delete")["bytes"] == shown["bytes"]
    clips = list(store.folder.glob("converted/*/*"))
    assert len(clips) == 5
    assert cli("verify", words[0]).status == 0

    clips[0].write_bytes(clips[0].read_bytes()[:5000])
    clips[1].unlink()
    result = cli("verify", words[0])
    assert result.status == 1
    assert f"{clips[0]} is damaged" in result.out
    assert f"{clips[1]} is missing" in result.out
