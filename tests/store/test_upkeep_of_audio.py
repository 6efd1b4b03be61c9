"""`gc` keeps the audio that any kept manifest plays, and `verify` finds what no longer plays."""

import json
import shutil

import pytest
import soundfile

from asrflow.io.rows import merged_manifest, read_rows
from asrflow.lineage.clips import delete_clips
from asrflow.lineage.gc import collect_garbage
from asrflow.lineage.verify import verify_store
from asrflow.store.lease import lease
from asrflow.store.store import Store
from tests.support.small_corpus import SmallCorpus


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "workspace")


@pytest.fixture
def merge(cli, store):
    def run(*words):
        result = cli("merge", f"root={store.root}", "corpus.workers=1", *words, "--json")
        return store.folder / "merge" / result.json["merge"]["key"]

    return run


@pytest.fixture
def corpus(tmp_path):
    return SmallCorpus.write(tmp_path / "data", train=3, held_out=1, suffix="mp3")


def clips(store):
    return sorted(store.folder.glob("converted/*/*"))


def test_converted_audio_is_verified_and_goes_with_its_last_merge(store, merge, corpus, cli):
    merge(*corpus.overrides)
    corpus.replace_audio("train0.mp3")
    merge(*corpus.overrides)
    assert len(clips(store)) == 6
    shown = collect_garbage(store)
    assert collect_garbage(store, delete=True).bytes == shown.bytes
    left = clips(store)
    assert len(left) == 5
    assert verify_store(store).damaged == {}

    left[0].write_bytes(left[0].read_bytes()[:5000])
    left[1].unlink()
    result = cli("verify", f"root={store.root}")
    assert result.status == 1
    assert f"{left[0]} is damaged" in result.out
    assert f"{left[1]} is missing" in result.out


def test_audio_is_kept_by_whatever_path_a_manifest_plays_it(store, merge, corpus, tmp_path):
    first = merge(*corpus.overrides)
    absolute, linked, in_folder, in_merge, _ = clips(store)
    (tmp_path / "linked.flac").symlink_to(linked)
    (tmp_path / "folder").symlink_to(in_folder.parent)
    (tmp_path / "old").symlink_to(first)
    (tmp_path / "hop.flac").symlink_to(f"old/audio/{in_merge.parent.name}/{in_merge.name}")
    paths = [str(absolute), "../linked.flac", f"../folder/{in_folder.name}", "../hop.flac"]
    corpus.save("train", [{"audio_filepath": path, "text": "ja gut"} for path in paths[:3]])
    merge(f"corpus.train={corpus.manifest('train')}", "name=direct")
    corpus.save("train", [{"audio_filepath": path, "text": "ja gut"} for path in paths])
    merge(f"corpus.train={corpus.manifest('train')}")

    assert collect_garbage(store, delete=True).artifacts == []
    assert verify_store(store).damaged == {}
    collect_garbage(store, delete=True, forget=["default"])
    assert not first.exists()
    assert clips(store) == [absolute, linked, in_folder]
    assert verify_store(store).damaged == {}


def test_the_users_own_lists_in_the_workspace_keep_their_audio(store, merge, corpus):
    merge(*corpus.overrides)
    by_json, by_table, *_ = clips(store)
    (store.root / "manifests" / "mine.json").write_text(
        json.dumps({"audio_filepath": str(by_json)})
    )
    (store.folder / "mine.tsv").write_text(f"path\ttext\n{by_table}\tja\n")
    collect_garbage(store, delete=True, forget=["default"])
    assert clips(store) == [by_json, by_table]


def test_a_merged_manifest_that_is_merged_again_still_plays(store, merge, corpus):
    first = merge(*corpus.overrides)
    second = merge(f"corpus.train={merged_manifest(store.root / 'manifests' / 'default', 'train')}")
    assert second != first
    collect_garbage(store, delete=True)
    rows = [row for split in ("train", "dev") for row in read_rows(merged_manifest(second, split))]
    assert [len(row.load_audio()) > 0 for row in rows] == [True] * 3
    assert verify_store(store).damaged == {}


def test_a_clip_that_no_merge_lists_goes_only_if_it_shows_who_made_it(store, merge, corpus):
    shutil.rmtree(merge(*corpus.overrides))
    (mine := store.folder / "converted" / "ab" / f"{'ab' * 16}.flac").parent.mkdir(exist_ok=True)
    soundfile.write(mine, *soundfile.read(clips(store)[0]))
    result = collect_garbage(store, delete=True)
    assert clips(store) == [item.path for item in result.left_alone] == [mine]


def test_no_merge_and_no_clip_goes_while_a_merge_is_being_built(store, merge, corpus):
    folder = merge(*corpus.overrides)
    with lease(store.lock_folder("merge", "0" * 16), "building"):
        assert collect_garbage(store, delete=True, forget=["default"]).bytes == 0
    assert folder.is_dir()
    played, unplayed = clips(store)[:2]
    assert delete_clips([played], lambda: None) == 0
    assert delete_clips([played, unplayed], lambda: {played.stem}) > 0
    assert (played.exists(), unplayed.exists()) == (True, False)


def test_the_users_own_audio_is_verified(store, merge, tmp_path):
    corpus = SmallCorpus.write(tmp_path / "data", train=3, held_out=1)
    soundfile.write(corpus.folder / "silence.wav", [0.0] * 16_000, 16_000)
    corpus.save("test", [{"audio_filepath": "silence.wav", "text": ""}])
    merge(*corpus.overrides)
    assert verify_store(store).damaged == {}
    gone, garbled, shorter = sorted(corpus.folder.glob("clips/train*"))
    gone.unlink()
    garbled.write_text("not audio")
    soundfile.write(shorter, *soundfile.read(shorter, frames=4000))
    [faults] = verify_store(store).damaged.values()
    assert [fault.partition(":")[0] for fault in faults] == [
        f"{gone} is missing",
        f"{garbled} is damaged",
        f"{shorter} is damaged",
    ]
