"""Filters, the dev cut and the accounts."""

import json
import random
import shutil
from collections import Counter

import pytest

from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config
from asrflow.config.schema import typed_config
from asrflow.corpus import holdout, source_cache
from asrflow.io.rows import SPLITS
from asrflow.pipeline.sources import merge_job
from tests.support.corpora import (
    clip_row,
    merge_in,
    run_in,
    write_clip,
    write_corpus,
    write_lines,
)


def unfit_rows(folder):
    return [
        clip_row(folder, "good.wav", "ab"),
        clip_row(folder, "short.wav", "a", seconds=0.05),
        clip_row(folder, "long.wav", "a", seconds=20.5),
        clip_row(folder, "fast.wav", "ab " * 20),
        clip_row(folder, "dots.wav", "..."),
        clip_row(folder, "foreign.wav", "añb"),
        clip_row(folder, "good.wav", "AB!"),
    ]


def test_filters_apply_to_training_and_are_not_broken_rows(data, merge):
    manifest = write_lines(data / "m.json", unfit_rows(data))
    merged = merge(manifest, text={"alphabet": "ab"}, max_bad_fraction=0)
    assert sorted(merged.reasons) == [
        (2, "shorter than corpus.min_duration"),
        (3, "longer than corpus.max_duration"),
        (4, "too many characters a second"),
        (5, "no text left after normalisation"),
        (6, "characters outside text.alphabet"),
        (7, "duplicate of an earlier row"),
    ]


@pytest.mark.parametrize("split", ["dev", "test"])
def test_held_out_rows_are_never_filtered(split, data, merge):
    train = write_lines(data / "t.json", [clip_row(data, "t.wav", "a")])
    held_out = {split: write_lines(data / "m.json", unfit_rows(data))}
    merged = merge(train, text={"alphabet": "ab"}, **held_out)
    assert (len(merged.rows(split)), merged.rejected) == (7, [])
    assert merged.metrics[split]["unseen_characters"] == "bñ"


def test_slow_speech_is_kept_unless_a_bound_is_set(data, merge):
    manifest = write_lines(
        data / "m.json", [clip_row(data, "a.wav", "a", 9), clip_row(data, "b.wav")]
    )
    assert merge(manifest).rejected == []
    assert merge(manifest, min_chars_per_second=1).reasons == [(1, "too few characters a second")]


@pytest.mark.parametrize(
    ("check", "copy"), [("full", "x.wav"), ("full", "x.flac"), ("header", "x.wav")]
)
def test_held_out_audio_leaves_training_under_any_name(check, copy, data, merge):
    train = write_corpus(data / "m.json", speakers=4)
    write_clip(data / copy, seed="m2.wav")
    rows = [
        {"audio_filepath": copy, "text": "other"},
        clip_row(data, "y.wav", "M 1.", speaker="s0"),
    ]
    merged = merge(train, test=write_lines(data / "test.json", rows), check=check)
    assert merged.reasons == [(3, "audio is also in dev or test")]
    assert merged.rejected[0]["detail"] == f"{data}/test.json, line 1"
    test = merged.metrics["test"]
    assert (test["rows"], test["shared_speakers"], test["shared_sentences"]) == (2, 1, 1)


def test_only_overlapping_segments_leave_training(data, merge):
    write_clip(data / "a.wav", 8)

    def segments(name, *spans):
        rows = [
            {"audio_filepath": "a.wav", "text": "x", "offset": o, "duration": d} for o, d in spans
        ]
        return write_lines(data / name, rows)

    train = segments("train.json", (0, 3.05), (2, 2), (0, 8), (5, 2))
    assert [line for line, _ in merge(train, dev=segments("dev.json", (3, 2))).reasons] == [2, 3]


def test_dev_is_cut_by_speaker_whatever_the_order_and_place(data, root):
    manifest = write_corpus(data / "a/m.json", rows=60, speakers=20)
    merged = merge_in(root, train=manifest)
    assert merged.metrics["dev_cut_by"] == "speaker"
    assert [merged.metrics[split]["rows"] for split in SPLITS] == [57, 3, 0]
    assert merged.metrics["dev"]["shared_speakers"] == 0

    shutil.copytree(data / "a", data / "b")
    shuffled = write_lines(data / "b/m.json", manifest.read_text().splitlines()[::-1])
    again = merge_in(root, train=shuffled, dev=write_lines(data / "empty.json", []))
    assert again.texts("dev") == merged.texts("dev")[::-1]


@pytest.mark.parametrize("speakers", [None, 3])
def test_dev_is_cut_by_row_where_speakers_are_few(speakers, data, root):
    merged = merge_in(root, train=write_corpus(data / "m.json", 40, speakers))
    assert (merged.metrics["dev_cut_by"], len(merged.rows("dev"))) == ("row", 2)
    assert not set(merged.texts()) & set(merged.texts("dev"))


def test_a_cut_dev_set_shares_no_audio_with_training(data, root):
    write_clip(data / "a.wav", 11)
    rows = [{"audio_filepath": "a.wav", "text": "x", "offset": i, "duration": 2} for i in range(10)]
    merged = merge_in(root, train=write_lines(data / "m.json", rows))
    (dev,) = merged.rows("dev")
    assert all(abs(row.offset - dev.offset) >= 2 for row in merged.rows())


def test_segments_of_one_file_are_compared_only_with_their_neighbours(data, root, monkeypatch):
    write_clip(data / "a.wav", 800, rate=1000)
    compared, shares_audio = [], holdout.shares_audio
    monkeypatch.setattr(holdout, "shares_audio", lambda *s: compared.append(s) or shares_audio(*s))
    rows = [
        {"audio_filepath": "a.wav", "text": "x", "offset": i, "duration": 1} for i in range(800)
    ]
    manifest = write_lines(data / "m.json", rows)
    merged = merge_in(root, train=manifest, shard={"enabled": True}, workers=1)
    assert (merged.metrics["dev"]["rows"], merged.rejected) == (40, [])
    assert 0 < len(compared) < 2 * 800  # Each of 760 with each of 40 would be 30,400.


def test_rows_that_a_source_leaves_out_are_listed_and_hide_no_broken_ones(data, merge, capsys):
    rows = [
        clip_row(data, "a.wav", split="train"),
        {"audio_filepath": "gone.wav", "text": "x", "split": "train", "_skipme": "bad"},
        *[{"audio_filepath": "gone.wav", "text": "x", "split": "test"}] * 30,
    ]
    merged = merge(write_lines(data / "m.json", rows), max_bad_fraction=0)
    assert Counter(reason for _, reason in merged.reasons) == {
        "marked with _skipme": 1,
        "belongs to another split": 30,
    }
    assert "1 of 3 rows left out (marked with _skipme: 1)" in capsys.readouterr().err
    rows.append({"audio_filepath": "gone.wav", "text": "x", "split": "train"})
    with pytest.raises(UserError, match="1 of 2 rows of"):
        merge(write_lines(data / "m.json", rows), max_bad_fraction=0.05)


def test_too_many_broken_rows_stop_the_run(cli, data, root, monkeypatch):
    rows = [clip_row(data, f"{i}.wav") for i in range(10)]
    rows[1]["audio_filepath"] = rows[5]["audio_filepath"] = "clips/gone.wav"
    rows[7]["duration"] = 2.19
    write_lines(data / "m.json", rows)
    monkeypatch.chdir(data.parent)
    result = cli("merge", "root=workspace", "corpus.train=data/m.json")
    assert result.status == 2
    assert result.err.splitlines() == [
        "error: 3 of 10 rows of data/m.json cannot be used (limit: corpus.max_bad_fraction=0.05)",
        "  2  audio file not found       first: line 2, data/clips/gone.wav",
        "  1  audio shorter than stated  first: line 8, 1.00 s found, 2.19 s stated",
        "All of them: workspace/artifacts/failed/rejected.jsonl. If the clips have moved, fix the "
        "paths or set the source's audio_root.",
    ]
    failed = (root / "artifacts/failed/rejected.jsonl").read_text().splitlines()
    assert [json.loads(line)["line"] for line in failed] == [2, 6, 8]
    assert not list(root.glob("artifacts/merge/*"))

    allowed = cli(
        "merge", "root=workspace", "corpus.train=data/m.json", "corpus.max_bad_fraction=0.3"
    )
    assert allowed.status == 0
    assert "2     m       train  audio file not found" in allowed.out


def test_the_limit_holds_for_each_source(data, merge):
    small = write_lines(data / "small.json", [{"audio_filepath": "gone.wav", "text": "x"}])
    with pytest.raises(UserError, match=r"1 of 1 rows of .*small\.json"):
        merge([write_corpus(data / "m.json", 30), small], max_bad_fraction=0.05)


def test_nothing_left_to_train_on_is_an_error(data, merge):
    manifest = write_corpus(data / "m.json")
    with pytest.raises(UserError, match=r"(?s)no rows of corpus\.train are left.*also in dev"):
        merge(manifest, test=manifest)
    with pytest.raises(UserError, match=r"corpus\.train has no rows"):
        merge(write_lines(data / "empty.json", []))


def test_the_demo_never_mixes_with_a_users_data(data, root):
    run = run_in(root, test=write_corpus(data / "m.json"))
    with pytest.raises(UserError, match=r"corpus\.train is not set"):
        run.need("merge")
    artifact, _ = run.obtain(merge_job(run.config, run.config.corpus))
    assert [artifact.metrics[split]["rows"] for split in SPLITS] == [0, 0, 4]


def test_a_recorded_config_means_the_same_from_any_folder(data, monkeypatch):
    monkeypatch.chdir(data)
    config = compose_config(
        ["corpus.train=[a.json,{path:b,weight:2,audio_root:c,name:2024}]", "text=de"]
    )
    recorded = json.loads(json.dumps(config.model_dump(mode="json")))
    monkeypatch.chdir("/")
    assert typed_config(recorded) == config
    assert config.corpus.train[1].audio_root == data / "c"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("corpus.train={path:a,wieght:2}", "wieght"),
        ("corpus.train={path:a,weight:0}", "greater than 0"),
        ("corpus.train={path:a,format:wav}", "'kaldi'"),
        ("corpus.train={name:a}", "path is missing"),
        ("corpus.min_duration=30", "should not be above max_duration"),
    ],
)
def test_bad_settings_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        compose_config([override])


@pytest.mark.parametrize("seed", range(6))
def test_every_row_is_kept_or_rejected_exactly_once(seed, data, root, monkeypatch):
    monkeypatch.setattr(source_cache, "ROWS_PER_BATCH", 7)
    rng = random.Random(seed)
    names = [write_clip(data / f"{i}.wav", 1, rng.choice([8000, 16_000])).name for i in range(40)]
    cut_short = write_clip(data / "cut.flac", 2, 22_050)
    cut_short.write_bytes(cut_short.read_bytes()[:20_000])
    faults = [
        *[{}] * 12,
        *({"audio_filepath": name} for name in ("gone.wav", "cut.flac", "", None, 3)),
        *({"text": text} for text in (None, "", "?!", "x" * 99, "\ud800")),
        *({"duration": duration} for duration in (0.3, 9, "1,0", -1, "?", 1e400)),
        *({"offset": offset, "duration": 0.5} for offset in (0, 0.4, 0.9, -1, [])),
    ]
    sources, places = {split: [] for split in SPLITS}, []
    for i, split in enumerate(["train", *rng.choices(SPLITS, k=3)]):
        path, lines = data / f"source{i}.json", []
        for _ in range(rng.randrange(30, 50) if split == "train" else rng.randrange(1, 6)):
            lines += rng.choices(["", "// note"], k=rng.randrange(2))
            places.append(f"{path}:{len(lines) + 1}")
            row = {"audio_filepath": rng.choice(names), "text": rng.choice("ab")}
            row |= {"speaker": rng.randrange(seed + 1), "place": places[-1]} | rng.choice(faults)
            lines.append(json.dumps(row)[: rng.choice([None] * 15 + [25])])
        sources[split].append(write_lines(path, lines))
    check, shard = rng.choice(["full", "header"]), {"enabled": seed % 3 == 0}
    merged = merge_in(root, **sources, max_bad_fraction=1, check=check, shard=shard, workers=2)

    kept = [row.fields["place"] for split in SPLITS for row in merged.rows(split)]
    lost = [f"{row['file']}:{row['line']}" for row in merged.rejected]
    assert Counter(kept + lost) == Counter(places)
    assert merged.metrics["rejected"] == len(lost)
    assert sum(merged.metrics[split]["rows"] for split in SPLITS) == len(kept)
    for source in merged.metrics["sources"]:
        assert source["rows_in"] == source["rows"] + sum(source["rejected"].values())
