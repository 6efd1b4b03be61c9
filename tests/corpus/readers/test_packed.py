"""Audio inside Parquet and tar files, each written by the program that defines it."""

import io
import shutil
import tarfile

import numpy as np
import pytest
import soundfile

from asrflow.base.errors import UserError
from asrflow.corpus.readers.listing import listed_rows
from asrflow.corpus.records import Broken
from tests.support.corpora import merge_in, noise, run_in, write_clip, write_corpus, write_lines


def samples(row):
    return np.rint(row.load_audio() * 32768).astype(np.int16)


def embedded(name, format="FLAC", **options):
    soundfile.write(sound := io.BytesIO(), noise(name, **options), 16_000, format=format)
    return {"bytes": sound.getvalue(), "path": f"{name}.{format.lower()}"}


def write_parquet(path, rows):
    import pyarrow.parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=2)
    return path


def spoken(name, **fields):
    return {"audio": embedded(name), "sentence": name, **fields}


@pytest.mark.parametrize(
    "layout", ["data/{split}-0000{n}-of-00002.parquet", "de_de/{split}/000{n}.parquet"]
)
def test_a_hub_dataset_gives_each_split_its_clips_and_speakers(layout, data, root):
    for split in ("train", "validation", "test"):
        for n in range(2):
            row = spoken(f"{split} {'ab'[n]}", speaker_id=n, features=[0.5], file="/gone/a.wav")
            write_parquet(data / layout.format(split=split, n=n), [row])
    write_lines(data / "dataset_infos.json", [{"default": {}}])
    merged = merge_in(root, train=data, dev=data, test=data)
    assert merged.texts() == ["train a", "train b"]
    assert merged.texts("dev") == ["validation a", "validation b"]
    row = merged.rows("test")[1]
    assert np.array_equal(samples(row), noise("test b")[:, 0])
    assert (row.fields["speaker"], row.fields["original_name"]) == (1, "test b.flac")
    assert "features" not in row.fields


def test_the_language_chooses_a_configuration_and_a_missing_split_is_refused(data, merge, read):
    for language in ("de_de", "fr_fr"):
        write_parquet(data / language / "test" / "0000.parquet", [spoken(language[:2])])
    train = write_corpus(data.parent / "train.json", 1)
    assert merge(train, test=data, text={"language": "fr"}).texts("test") == ["fr"]
    with pytest.raises(UserError, match="several corpora"):
        read(data, "test")
    with pytest.raises(UserError, match="has no train split, only test"):
        read(data / "de_de")


def test_every_parquet_row_is_kept_or_listed(data, merge):
    write_clip(data / "loose.wav")
    cells = [
        (embedded("sides", "WAV", channels=2), "right", 2),
        ({"bytes": None, "path": "loose.wav"}, "loose", None),
        (embedded("lossy", "MP3"), "lossy", None),
        ({"bytes": b"no sound at all", "path": None}, "junk", None),
        (None, "nothing", None),
        (embedded("untold"), None, None),
    ]
    rows = [dict(zip(("speech", "text", "channel"), row, strict=True)) for row in cells]
    merged = merge(path := write_parquet(data / "rows.parquet", rows))
    assert merged.texts() == ["right", "loose", "lossy"]
    assert np.array_equal(samples(merged.rows()[0]), noise("sides", channels=2)[:, 1])
    assert merged.reasons == [(4, Broken.NOT_AUDIO), (5, Broken.NO_AUDIO), (6, Broken.NO_TEXT)]
    unusable = [row.recording.path for row in listed_rows(path, data / "made") if row.problem]
    assert unusable == [f"{path}, line 5"]


def test_decoded_samples_in_parquet_are_read(data, merge):
    audio = {"array": (noise("a")[:, 0] / 32768).tolist(), "sampling_rate": 16_000}
    row = {"audio": audio, "text": "a", "recorded": np.datetime64("2020-01-02", "ns")}
    merged = merge(write_parquet(data / "a.parquet", [row]))
    assert merged.rows()[0].fields["recorded"] == "2020-01-02 00:00:00"
    assert np.array_equal(samples(merged.rows()[0]), noise("a")[:, 0])


def test_a_parquet_merge_is_keyed_by_content_and_outlives_the_cache(data, merge, root):
    path = write_parquet(data / "a.parquet", [spoken("a")])
    first = merge(path)
    path.touch()
    shutil.rmtree(root / "cache")
    assert np.array_equal(samples(first.rows()[0]), noise("a")[:, 0])
    assert merge(path).reused
    write_parquet(path, [spoken("a") | {"audio": embedded("b")}])
    assert np.array_equal(samples(merge(path).rows()[0]), noise("b")[:, 0])
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(UserError, match=r"cannot be read as Parquet .* Download it again"):
        merge(path)


@pytest.mark.parametrize("is_archived", [True, False])
def test_fleurs_is_read_from_its_archives_or_unpacked(is_archived, data, root):
    for folder in (data / "data" / "de_de", data / "data" / "nl_nl"):
        for split in ("train", "dev"):
            clips, said = folder / "audio" / split, f"{folder.name[:2]} {split}"
            write_clip(clips / "17.wav", seed=said, subtype="PCM_16")
            letters = "d e | t |"
            line = f'4\t17.wav\t"Ja", {said}.\tja {said}\t{letters}\t16000\tMALE'
            write_lines(folder / f"{split}.tsv", [line])
            if is_archived:
                shutil.make_archive(clips, "gztar", clips.parent, split)
                shutil.rmtree(clips)
    merged = merge_in(root, train=data, dev=data, text={"language": "de"})
    assert (merged.texts(), merged.texts("dev")) == (["ja de train"], ["ja de dev"])
    assert merged.rows()[0].fields["raw_transcription"] == '"Ja", de train.'
    assert np.array_equal(samples(merged.rows()[0]), noise("de train")[:, 0])


def test_fleurs_saved_by_a_spreadsheet_gives_the_same_rows(read):
    cells = ["4", "17.wav", "Ja, gut.", "ja gut", "j a | g u t |", "16,000", "MALE"]
    (plain,) = read(["\t".join(cells)])
    title, quoted = read(["German", "\t".join(f'"{cell}"' for cell in cells)])
    assert (quoted.audio, quoted.text, quoted.extras) == (plain.audio, "ja gut", plain.extras)
    assert title.problem[0] == Broken.MALFORMED


def test_a_tarred_set_gives_back_the_rows_that_were_sharded(data, merge, tmp_path):
    manifest = write_corpus(data / "m.json", 5)
    dev = write_corpus(data / "d.json", 1)
    shard = {"enabled": True, "rows_per_shard": 2}
    tarred = run_in(tmp_path / "other", train=manifest, dev=dev, shard=shard).need("shard").path
    expected = {row.text: row.fields["audio_id"] for row in merge(manifest).rows()}
    for source in (tarred, tarred / "sharded_manifests"):
        assert {row.text: row.fields["audio_id"] for row in merge(source).rows()} == expected


def test_tarred_buckets_with_segments_and_a_cut_off_archive(data, merge):
    clips = [write_clip(data.parent / name, 2) for name in ("a.wav", "b.wav", "c.wav")]
    rows = [("a.wav", 0), ("a-sub1.wav", 1), ("b.wav", 0), ("c.wav", 0)]
    for bucket, (members, listed) in enumerate([(clips[:1], rows[:2]), (clips[1:], rows[2:])]):
        records = [
            {"audio_filepath": name, "offset": at, "duration": 1.0, "text": "a", "shard_id": 0}
            for name, at in listed
        ]
        folder = write_lines(data / f"bucket{bucket}/tarred_audio_manifest.json", records).parent
        with tarfile.open(folder / "audio_0.tar", "w") as tar:
            for clip in members:
                tar.add(clip, clip.name)
    with (folder / "audio_0.tar").open("r+b") as file:
        file.truncate(30_000)
    merged = merge(data)
    assert np.array_equal(samples(merged.rows()[1]), noise("a.wav", 2)[16_000:, 0])
    assert merged.reasons == [(1, Broken.CUT_SHORT), (2, Broken.MISSING)]


def test_shar_gives_each_supervision_its_stretch_and_channel(data, root):
    from lhotse import Recording, SupervisionSegment
    from lhotse.shar import SharWriter

    for split in ("train", "dev"):
        call = Recording.from_file(write_clip(data.parent / f"{split}.wav", 3, channels=2))
        (data / split).mkdir()
        with SharWriter(data / split, {"recording": "flac"}, shard_size=1) as writer:
            for side in (0, 1):
                cut = call.to_cut().to_mono()[side].truncate(offset=1).with_id(f"call.{side}")
                said = {"text": f"{split} {'ab'[side]}", "speaker": "AB"[side], "channel": side}
                cut.supervisions = [SupervisionSegment("s", call.id, 0.5, 1.0, **said)]
                writer.write(cut)
    merged = merge_in(root, train=data, dev=data)
    assert (merged.texts(), merged.texts("dev")) == (["train a", "train b"], ["dev a", "dev b"])
    row = merged.rows()[1]
    assert row.fields["speaker"] == "B"
    assert np.array_equal(samples(row), noise("train.wav", 3, channels=2)[24_000:40_000, 1])
