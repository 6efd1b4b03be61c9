import json
import shutil
import subprocess
from pathlib import Path

import pytest

from asrflow.lineage.gc import collect_garbage
from asrflow.lineage.verify import verify_store
from asrflow.store.garbage import Collector
from asrflow.store.lease import lease
from asrflow.store.store import Store
from tests.support.toy_store import flip_a_byte, put, run_until_killed, start_python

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
    return lambda *flags: cli("gc", f"root={store.root}", "--json", "--unnamed", *flags).json


def keys(store):
    return {folder.name for folder in store.folders()}


def save(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def left_alone(result):
    return {Path(item["path"]) for item in result["left_alone"]}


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


@pytest.mark.parametrize("stage", ["train", "evaluate", "export", "align", "label", "audit"])
def test_what_took_a_models_time_goes_only_on_purpose(store, cli, stage):
    merge, _ = put(store, "merge"), put(store, "lm")
    first, second = (put(store, stage, text, inputs=[merge]) for text in ("first", "second"))
    named = put(store, stage, "third", name="default")
    command = ("gc", f"root={store.root}", "--delete")
    assert f"took a model's time to make: 2 of {stage}" in cli(*command).out
    assert keys(store) == {merge.key, first.key, second.key, named.key}
    assert cli(*command, "--forget", first.key[:8], "--json").json["unnamed"] == [second.label]
    assert keys(store) == {merge.key, second.key, named.key}
    assert "Add --forget default" in cli(*command, "--forget", named.label).err
    cli(*command, "--unnamed")
    assert keys(store) == {named.key}


def test_a_forgotten_model_takes_its_scores_along_but_not_its_labels(store):
    scored, teacher = (put(store, text=name, name=name) for name in ("scored", "teacher"))
    put(store, "evaluate", inputs=[scored])
    labels = put(store, "label", inputs=[teacher])
    collect_garbage(store, delete=True, forget=["scored", "teacher"])
    assert keys(store) == {teacher.key, labels.key}


def test_what_a_live_process_reads_is_kept_until_it_dies(store, gc):
    model = put(store, inputs=[put(store, "merge")])
    with reading(store, model) as reader:
        assert gc("--delete")["artifacts"] == []
        reader.kill()
    assert len(gc("--delete")["artifacts"]) == 2


def test_what_is_named_or_read_after_the_search_is_still_kept(store):
    merge = put(store, "merge")
    read, named = put(store, inputs=[merge]), put(store, text="other")
    collector = Collector(store)
    garbage = collector.find(wanted=())
    store.give_name("late", named)
    with reading(store, read) as reader:
        assert collector.delete(garbage) == []
        reader.kill()
    assert keys(store) == {merge.key, read.key, named.key}


def test_the_inputs_of_an_unfinished_run_are_kept(store, gc):
    tokenizer = put(store, "tokenizer")
    job = store.root / "runs" / ("a" * 16) / "job.json"
    job.parent.mkdir(parents=True)
    job.write_text(json.dumps({"inputs": {"tokenizer": tokenizer.key}}))
    assert gc("--delete")["artifacts"] == []


def test_scratch_folders_go_unless_their_build_is_alive(store, gc):
    dead, alive = (store.new_scratch("train", digit * 16) for digit in "01")
    for folder in (dead, alive):
        save(folder / "half")
    with lease(store.lock_folder("train", "0" * 16), "building"):
        pass
    with lease(store.lock_folder("train", "1" * 16), "building"):
        gc("--delete")
    assert list(alive.parent.iterdir()) == [alive]


def test_nothing_outside_artifacts_is_touched_even_through_links(store, gc, tmp_path):
    outside = tmp_path / "outside"
    elsewhere = put(Store(outside), "lm")
    links = {
        put(store).path / "link": outside,
        store.folder / "train" / ("f" * 16): elsewhere.path,
        store.new_scratch("train", put(store).key): elsewhere.path,
        store.folder / "lm": elsewhere.path.parent,
        store.folder / "converted": elsewhere.path.parent,
    }
    for link, target in links.items():
        link.symlink_to(target)
    before = sorted(outside.rglob("*"))
    assert left_alone(gc("--delete")) == set(links)
    assert sorted(outside.rglob("*")) == before
    assert all(link.is_symlink() for link in links)


def test_a_killed_gc_leaves_no_half_of_an_artifact(store):
    for writes in range(1, 100):
        shutil.rmtree(store.root, ignore_errors=True)
        put(store)
        if not run_until_killed(
            lambda: collect_garbage(store, True, unnamed=True) and 0, store.root, writes
        ):
            break
        assert verify_store(store).damaged == {}
        assert collect_garbage(store, True, unnamed=True).left_alone == []
        assert not list((store.folder / "train").iterdir())
    assert 3 < writes < 99


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("notes.txt", "notes.txt"),
        ("converted/mine/a.wav", "converted/mine"),
        ("converted/ab/mine.flac", "converted/ab/mine.flac"),
        (f"converted/ab/{'ab' * 16}.flac", f"converted/ab/{'ab' * 16}.flac"),
        (".converted.partial/mine/a.wav", ".converted.partial/mine"),
        ("failed/corrected.jsonl", "failed/corrected.jsonl"),
        ("models/0123456789abcdef/model.nemo", "models/0123456789abcdef"),
        ("train/0123456789abcdef/model.nemo", "train/0123456789abcdef"),
        ("train/0123456789abcdef/artifact.json", "train/0123456789abcdef"),
        ("train/0123456789abcdef", "train/0123456789abcdef"),
        ("train/.0123456789abcdef.0a1b2c3d.partial/a", "train/.0123456789abcdef.0a1b2c3d.partial"),
        ("train/.KEY.backup.partial/a", "train/.KEY.backup.partial"),
    ],
)
def test_what_asrflow_did_not_make_stays_and_is_named(store, gc, file, named):
    key = put(store).key
    mine = save(store.folder / file.replace("KEY", key))
    result = gc("--delete")
    assert [item["key"] for item in result["artifacts"]] == [key]
    assert left_alone(result) == {store.folder / named.replace("KEY", key)}
    put(store)
    assert mine.read_text() == "mine"


def test_a_users_folder_with_the_name_of_a_key_is_no_damaged_artifact(store, cli):
    put(store)
    save(store.folder / "models" / ("a" * 16) / "model.nemo")
    assert cli("verify", f"root={store.root}", "--json").json == {"checked": 1, "damaged": {}}


def _replace_by_a_link(folder):
    (folder / "file.txt").rename(moved := folder.parents[2] / "moved.txt")
    (folder / "file.txt").symlink_to(moved)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda folder: save(folder / "notes" / "todo.md"), "notes/todo.md"),
        (lambda folder: flip_a_byte(folder / "file.txt"), "file.txt"),
        (_replace_by_a_link, "file.txt"),
    ],
)
def test_an_artifact_that_the_user_wrote_to_stays_with_its_inputs(store, cli, change, named):
    merge = put(store, "merge")
    change((changed := put(store, inputs=[merge])).path)
    put(store, text="other")
    result = cli("gc", f"root={store.root}", "--delete", "--unnamed")
    assert keys(store) == {merge.key, changed.key}
    assert f"{changed.label}/{named}" in result.out


def test_a_file_saved_after_the_search_stays(store):
    artifact, collector = put(store), Collector(store)
    garbage = collector.find(wanted=())
    mine = save(artifact.path / "late.txt")
    assert collector.delete(garbage) == []
    assert [item.path for item in collector.foreign] == [mine]


def test_a_copy_of_an_artifact_is_the_users_but_one_that_lacks_a_file_is_not(store, gc):
    copy = shutil.copytree((model := put(store)).path, store.folder / "backup" / model.key)
    (model.path / "file.txt").unlink()
    assert left_alone(gc("--delete")) == {copy}
    assert store.folders() == [copy]


def test_forgetting_a_name_leaves_other_files_beside_it(store, gc):
    put(store, name="old")
    mine = save(store.folder / ".names" / "old" / "why.txt")
    gc("--forget", "old", "--delete")
    assert (store.names(), mine.exists()) == ({}, True)


@pytest.mark.parametrize("file", ["artifacts/.names/best/train", f"runs/{'a' * 16}/job.json"])
def test_nothing_goes_while_a_note_of_what_to_keep_is_damaged(store, cli, file):
    model = put(store, name="best")
    save(store.root / file, "\0" * 16)
    result = cli("gc", f"root={store.root}", "--delete", "--unnamed")
    assert (result.status, keys(store)) == (2, {model.key})
    assert f"{file} is damaged" in result.err
