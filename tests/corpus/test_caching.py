"""The key follows content, and nothing is read twice."""

import multiprocessing
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from asrflow.base.files import digest_file
from asrflow.corpus import scan, source_cache
from asrflow.corpus.audio import check, converted
from asrflow.corpus.audio.facts import FACTS, FactsTable
from asrflow.corpus.noises import prepare_noises
from asrflow.corpus.readers import layouts
from asrflow.io.rows import read_rows
from tests.support.audio_files import mp3_of_varying_rate
from tests.support.corpora import clip_row, merge_in, noise, write_clip, write_corpus, write_lines


@pytest.fixture
def calls(monkeypatch):
    """The names of the sources that are read and of the audio files that are checked."""
    seen, check_file, read_rows = [], check.check_file, layouts.read_rows

    def checking(path, decode):
        seen.append(os.path.basename(path))
        return check_file(path, decode)

    def reading(context, format, paths):
        seen.append(paths[0].name)
        return read_rows(context, format, paths)

    monkeypatch.setattr(scan, "check_file", checking)
    monkeypatch.setattr(converted, "check_file", checking)
    monkeypatch.setattr(layouts, "read_rows", reading)
    return seen


def converted_corpus(folder, rows=3):
    names = [write_clip(folder / f"{i}.wav", rate=8000).name for i in range(rows)]
    return write_lines(folder / "m.json", [{"audio_filepath": n, "text": "x"} for n in names])


def test_only_what_is_new_is_read(calls, data, merge):
    first, second = write_corpus(data / "a.json", 2), write_corpus(data / "b.json", 1)
    merge(first)
    calls.clear()
    assert merge(first).reused
    merge(first, text={"lower_case": False}, max_duration=5)
    assert calls == []
    merge([first, second])
    assert calls == ["b.json", "b0.wav"]
    calls.clear()
    first.write_text(first.read_text().replace("a 1", "edited"))
    assert merge(first).texts() == ["a 0", "edited"]
    assert calls == ["a.json"]


def test_a_recording_is_checked_once_for_all_its_segments(calls, data, merge, monkeypatch):
    monkeypatch.setattr(source_cache, "ROWS_PER_BATCH", 2)
    write_clip(data / "long.wav", 9)
    rows = [
        {"audio_filepath": "long.wav", "text": "x", "offset": i, "duration": 1} for i in range(9)
    ]
    merge(
        write_lines(data / "a.json", rows[:7]),
        test=write_lines(data / "b.json", rows[7:]),
        workers=1,
    )
    assert calls.count("long.wav") == 1


@pytest.mark.parametrize("level", ["full", "header"])
def test_touch_rebuilds_nothing_and_replaced_audio_does(level, data, merge):
    manifest = write_corpus(data / "m.json")
    before = merge(manifest, check=level)
    for path in data.iterdir():
        os.utime(path, (1e9, 1e9))
    assert merge(manifest, check=level, workers=1).reused

    os.utime(write_clip(data / "m1.wav", seed="same size and date"), (1e9, 1e9))
    after = merge(manifest, check=level)
    assert after.metrics["train"]["digest"] != before.metrics["train"]["digest"]
    assert after.metrics["train"]["text_digest"] == before.metrics["train"]["text_digest"]
    old, new = before.artifact.record["content"], after.artifact.record["content"]
    assert [label for label in new if new[label] != old[label]] == [f"{manifest} (train)"]


@pytest.mark.parametrize("stated", ["late.wav", "late"])
def test_audio_that_arrives_later_is_noticed(stated, data, merge):
    rows = [clip_row(data, "a.wav"), {"audio_filepath": stated, "text": "x"}]
    assert len(merge(write_lines(data / "m.json", rows)).rows()) == 1
    write_clip(data / "late.wav")
    assert len(merge(data / "m.json").rows()) == 2


def test_digests_are_fixed_and_free_of_paths(data, merge):
    """Trained models are keyed on these."""
    rows = [
        clip_row(data, "a.wav", "Größe"),
        clip_row(data, "b.flac") | {"offset": 0.5, "duration": 0.5},
    ]
    train = merge(write_lines(data / "m.json", rows)).metrics["train"]
    assert (train["digest"][:16], train["text_digest"][:16]) == (
        "829d51dce8137318",
        "56f8d6a4651189e6",
    )
    assert (train["words"], train["characters"], train["alphabet"]) == (3, 13, "aeginrstzßö")


def test_a_moved_workspace_with_no_cache_keeps_working(data, root, merge, tmp_path):
    merge(converted_corpus(data))
    shutil.rmtree(root / "cache")
    shutil.rmtree(data)
    moved = root.rename(tmp_path / "moved")
    rows = list(read_rows(moved / "manifests/default/train_manifest_merged.json"))
    assert [len(row.load_audio()) for row in rows] == [16_000] * 3
    assert all(".." not in row.audio_filepath for row in rows)


def test_deleted_conversions_are_restored(data, root, merge):
    manifest = converted_corpus(data)
    before = merge(manifest).rows()[0].load_audio()
    shutil.rmtree(root / "artifacts/converted")
    after = merge(manifest)
    assert after.reused
    assert np.array_equal(after.rows()[0].load_audio(), before)


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_damaged_cache_costs_only_time(kept, data, root, merge):
    manifest = write_corpus(data / "m.json")
    merge(manifest)
    for path in (root / "cache").rglob("*.*"):
        os.truncate(path, int(path.stat().st_size * kept))
    assert merge(manifest).reused


def zero_the_middle(path):
    with path.open("r+b") as file:
        file.seek(max(path.stat().st_size // 2 - 20, 0))
        file.write(bytes(40))


def test_zeros_in_any_file_of_the_cache_have_it_made_again(data, root, merge):
    kaldi = write_lines(data / "kaldi/text", ["u said"]).parent
    write_lines(kaldi / "wav.scp", [f"u cat {write_clip(data / 'piped.wav')} |"])
    sources = [converted_corpus(data, rows=9), kaldi]

    def results():
        merged = merge(sources, allow_commands=True, workers=1)
        noises, digest = prepare_noises(sources[0], root / "cache")
        clips = [row.load_audio().tobytes() for row in (*merged.rows(), *read_rows(noises))]
        return merged.artifact.key, digest, clips

    before = results()
    files = sorted(path for path in (root / "cache").rglob("*") if path.is_file())
    kinds = {path.suffix for path in files}
    assert kinds >= {".jsonl", ".facts", ".wav", ".sha256", ".flac", ".json", ".conversions"}
    for kind in sorted(kinds):
        for path in (root / "cache").rglob(f"*{kind}"):
            zero_the_middle(path)
        assert results() == before, kind


def test_a_damaged_conversion_is_made_again_and_a_sound_one_is_not_read(calls, data, merge):
    manifest = converted_corpus(data)
    before = [row.load_audio() for row in merge(manifest).rows()]
    calls.clear()
    damaged = Path(merge(manifest).rows()[1].audio_filepath)
    assert calls == []
    zero_the_middle(damaged)
    after = merge(manifest, workers=1)
    assert (after.reused, calls) == (True, [damaged.name])
    assert np.array_equal([row.load_audio() for row in after.rows()], before)


def test_audio_that_was_once_read_too_short_has_another_id(data, merge):
    """Neither the clip that was converted from it nor a model trained on that may be reused."""
    (data / "a.mp3").write_bytes(mp3_of_varying_rate())
    write_clip(data / "b.mp3")
    rows = [{"audio_filepath": name, "text": "x"} for name in ("a.mp3", "b.mp3")]
    misread, sound = merge(write_lines(data / "m.json", rows)).rows()
    assert misread.fields["audio_id"] != digest_file(data / "a.mp3")[:32]
    assert sound.fields["audio_id"] == digest_file(data / "b.mp3")[:32]


def test_a_file_that_a_command_is_fed_is_watched(data, merge):
    write_lines(data / "text", ["u said"])
    write_lines(data / "wav.scp", ["u cat <x.wav |"])
    for seed in ("first", "second"):
        write_clip(data / "x.wav", seed=seed)
        (row,) = merge(data, allow_commands=True).rows()
        assert np.array_equal(row.load_audio() * 32768, noise(seed)[:, 0])


def test_racing_processes_agree_on_one_merge(data, root):
    manifest = converted_corpus(data, rows=40)
    context = multiprocessing.get_context("fork")
    racers = [
        context.Process(target=merge_in, args=(root,), kwargs={"train": manifest}) for _ in range(3)
    ]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0, 0, 0]
    assert len(list(root.glob("artifacts/merge/*"))) == 1
    assert merge_in(root, train=manifest).reused


def test_the_table_of_facts_stays_small_and_forgets_nothing(tmp_path):
    table, stamps = FactsTable(tmp_path), np.arange(1, 41, dtype=np.uint64)
    facts = np.zeros(40, FACTS)
    facts["state"], facts["frames"] = 1, stamps * 10
    for i in range(40):
        table.add(stamps[i : i + 1], facts[i : i + 1])
    found, known = table.look_up(np.array([40, 99, *stamps], np.uint64))
    assert found["frames"].tolist() == [400, 0, *range(10, 401, 10)]
    assert known.tolist() == [True, False] + [True] * 40
    assert len(list(tmp_path.iterdir())) <= 16
