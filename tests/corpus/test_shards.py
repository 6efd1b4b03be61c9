import os
import pickle
import shutil

import numpy as np
import pytest
import soundfile
import yaml

from asrflow.base.errors import UserError
from asrflow.corpus.noises import prepare_noises
from asrflow.corpus.shards import ShardReader
from asrflow.io.rows import merged_manifest, read_rows
from tests.support.audio_files import (
    NOTES,
    Pipe,
    by_ffmpeg,
    by_libsndfile,
    mp3_of_varying_rate,
    notes_in,
    stating,
    tone,
)
from tests.support.corpora import merge_in, run_in, write_clip, write_corpus, write_lines

SHARDED = {"enabled": True, "rows_per_shard": 8}


@pytest.fixture
def manifest(data):
    """Whole files and segments, in several formats, each with a text of its own."""
    rows = []
    for i, (suffix, rate) in enumerate([("wav", 16_000), ("flac", 44_100), ("mp3", 32_000)] * 4):
        name = write_clip(data / f"{i}.{suffix}", 1.2, rate, channels=1 + i % 2).name
        spans = [{}] if i < 4 else [{"offset": o, "duration": 0.4567} for o in (0.1, 0.6)]
        rows += [{"audio_filepath": name, "text": f"n {i} {j}"} | s for j, s in enumerate(spans)]
    return write_lines(data / "m.json", rows)


def test_shards_hold_the_very_samples_of_a_plain_merge(manifest, root, tmp_path):
    plain = merge_in(tmp_path / "plain", train=manifest)
    run = run_in(root, train=manifest, shard=SHARDED)
    shard, merged = run.need("shard"), run.need("merge")
    assert merged.metrics["train"]["digest"] == plain.metrics["train"]["digest"]
    reader = pickle.loads(pickle.dumps(ShardReader(shard.path)))
    assert (shard.metrics["shards"], shard.metrics["rows"]) == (3, len(plain.rows()))
    for index, row in enumerate(plain.rows()):
        assert np.array_equal(reader.load_audio(index), row.load_audio())

    for row, unconverted in zip(
        plain.rows(), read_rows(merged_manifest(merged.path, "train")), strict=True
    ):
        assert np.array_equal(unconverted.load_audio(), row.load_audio())

    dev = list(read_rows(merged_manifest(merged.path, "dev")))
    assert np.array_equal(dev[0].load_audio(), plain.rows("dev")[0].load_audio())
    assert len(list(root.glob("artifacts/converted/*/*"))) <= len(dev)


def test_shards_and_their_rows_hold_the_channel_and_length_that_a_merge_finds(data, root, tmp_path):
    left, right = tone(16_000, hertz=300), tone(16_000, hertz=500)
    soundfile.write(data / "call.wav", np.stack([left, right], axis=1), 16_000)
    soundfile.write(data / "inverted.wav", np.stack([left, -left], axis=1), 16_000)
    (data / "stale.wav").write_bytes(stating(by_libsndfile("WAV"), 32_000))
    (data / "piped.flac").write_bytes(by_ffmpeg("flac", "flac", notes=NOTES[1:], file=Pipe()))
    (data / "a.m4a").write_bytes(by_ffmpeg("ipod", "aac"))
    rows = [
        {"audio_filepath": "call.wav", "channel_selector": 1},
        *({"audio_filepath": name} for name in ("inverted.wav", "stale.wav", "piped.flac")),
        {"audio_filepath": "a.m4a", "offset": 2, "duration": 1},
    ]
    train = write_lines(data / "m.json", [row | {"text": "x"} for row in rows])
    run = run_in(root, train=train, dev=write_corpus(data / "dev.json", 1), shard=SHARDED)
    reader = ShardReader(run.need("shard").path)
    merged = list(read_rows(merged_manifest(run.need("merge").path, "train")))
    expected = [(500,), (300,), NOTES, NOTES[1:], (700,)]
    assert [notes_in(reader.load_audio(index)) for index in range(5)] == expected
    assert [notes_in(row.load_audio()) for row in merged] == expected
    # Only the segment of a file that cannot seek is converted ahead.
    assert [path.name for path in root.glob("artifacts/converted/*/*")] == [
        os.path.basename(merged[4].audio_filepath)
    ]


def test_a_moved_corpus_keeps_its_shards(manifest, data, root):
    before = run_in(root, train=manifest, shard=SHARDED).need("shard")
    moved = shutil.move(data, data.with_name("moved"))
    assert run_in(root, train=f"{moved}/m.json", shard=SHARDED).need("shard").key == before.key


def test_a_fault_that_headers_hide_stops_the_shards(manifest, data, root):
    os.truncate(write_clip(data / "1.flac", 1.2), 20_000)
    dev = write_lines(data / "dev.json", manifest.read_text().splitlines()[:1])
    with pytest.raises(UserError, match=r"1\.flac cannot go into a shard.*corpus\.check=full"):
        run_in(root, train=manifest, dev=dev, shard=SHARDED, check="header").need("shard")


def test_noises_need_no_text(data, root):
    write_clip(data / "hum.wav", 30, 8000, channels=2)
    write_clip(data / "hiss.wav", 2)
    rows = [{"audio_filepath": "hum.wav"}, {"audio_filepath": "hiss.wav", "offset": 1.5}]
    prepared, digest = prepare_noises(write_lines(data / "n.json", rows), root)
    assert [row.load_audio().shape for row in read_rows(prepared)] == [(480_000,), (8000,)]
    write_clip(data / "hiss.wav", 2, seed="other")
    assert prepare_noises(data / "n.json", root)[1] != digest
    (data / "hiss.wav").unlink()
    with pytest.raises(UserError, match="line 2: audio file not found"):
        prepare_noises(data / "n.json", root)


def test_noises_are_read_as_speech_is(data, root):
    left, right = tone(16_000, hertz=300), tone(16_000, hertz=500)
    soundfile.write(data / "two.wav", np.stack([left, right], axis=1), 16_000)
    soundfile.write(data / "inverted.wav", np.stack([left, -left], axis=1), 16_000)
    (data / "a.mp3").write_bytes(mp3_of_varying_rate())
    rows = [
        *({"audio_filepath": "two.wav", "channel_selector": channel} for channel in (1, 0)),
        *({"audio_filepath": name} for name in ("inverted.wav", "a.mp3")),
        {"audio_filepath": "gone.wav", "_skipme": True},
    ]
    prepared, _ = prepare_noises(write_lines(data / "n.json", rows), root)
    found = [notes_in(row.load_audio()) for row in read_rows(prepared)]
    assert found == [(500,), (300,), (300,), NOTES]


def read_by_lhotse_loader(**paths):
    from nemo.collections.common.data.lhotse.nemo_adapters import (
        LazyNeMoIterator,
        LazyNeMoTarredIterator,
    )

    cuts = (LazyNeMoTarredIterator if "tar_paths" in paths else LazyNeMoIterator)(*paths.values())
    return {cut.supervisions[0].text: cut.load_audio()[0] for cut in cuts}


def read_by_classic_loader(dataset_class, **paths):
    labels = list(" n0123456789")
    dataset = dataset_class(**paths, labels=labels, sample_rate=16_000, parser="base")
    return {"".join(labels[i] for i in ids): audio.numpy() for audio, _, ids, _ in dataset}


@pytest.mark.slow
def test_both_of_nemos_loaders_read_manifests_and_shards(manifest, root, monkeypatch):
    from nemo.collections.asr.data.audio_to_text import AudioToCharDataset, TarredAudioToCharDataset

    expected = {row.text: row.load_audio() for row in merge_in(root, train=manifest).rows()}
    shards = run_in(root, train=manifest, shard={"rows_per_shard": 8}).need("shard").path
    settings = yaml.safe_load((shards / "metadata.yaml").read_text())
    tars, lists = (
        f"{shards}/{settings[k]}" for k in ("tarred_audio_filepaths", "manifest_filepath")
    )
    linked = f"{root}/manifests/default/train_manifest_merged.json"
    monkeypatch.chdir("/")
    for found in (
        read_by_lhotse_loader(path=linked),
        read_by_lhotse_loader(path=lists, tar_paths=tars),
        read_by_classic_loader(AudioToCharDataset, manifest_filepath=linked),
        read_by_classic_loader(
            TarredAudioToCharDataset,
            manifest_filepath=f"{shards}/tarred_audio_manifest.json",
            audio_tar_filepaths=tars,
        ),
    ):
        assert found.keys() == expected.keys()
        for text, samples in expected.items():
            assert abs(len(found[text]) - len(samples)) <= 1
            assert np.allclose(found[text][:7000], samples[:7000], atol=1e-4)
