"""Corpora as they are downloaded."""

import csv
import gzip
import shutil

import numpy as np
import pytest
import soundfile

from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config
from asrflow.io.rows import SPLITS
from tests.support.corpora import (
    merge_in,
    write_clip,
    write_common_voice,
    write_corpus,
    write_librispeech,
    write_lines,
    write_mls,
    write_voxpopuli,
)

SENTENCES = {"train": ["eins", "zwei"], "dev": ["drei"], "test": ["vier"]}
SUBSETS = {
    "train-clean-100": ["EINS"],
    "train-other-500": ["ZWEI"],
    "dev-clean": ["DREI"],
    "test-clean": ["VIER"],
}
RELEASES = {
    "commonvoice": lambda top: write_common_voice(
        top / "cv-corpus-21.0/de", SENTENCES | {"validated": ["x"], "invalidated": ["y"]}
    ),
    "mls": lambda top: write_mls(top / "mls_german", SENTENCES),
    "mls opus": lambda top: write_mls(top / "mls_german_opus", SENTENCES, ".opus"),
    "voxpopuli": lambda top: write_voxpopuli(top / "transcribed_data/de", SENTENCES),
    "librispeech": lambda top: write_librispeech(top / "LibriSpeech", SUBSETS),
}


@pytest.mark.parametrize("release", RELEASES)
def test_a_release_folder_yields_the_split_it_is_given_for(release, data, root):
    folder = RELEASES[release](data)
    for path in (folder, data):
        merged = merge_in(root, train=path, dev=path, test=path)
        assert {split: merged.texts(split) for split in SPLITS} == SENTENCES
        assert {source["format"] for source in merged.metrics["sources"]} == {release.split()[0]}
        assert merged.metrics["dev"]["shared_speakers"] == merged.metrics["rejected"] == 0


def test_a_folder_of_manifests_yields_its_splits(data, root):
    for name in ("train_a", "train_b", "val", "test"):
        write_corpus(data / f"{name}.json", rows=1)
    merged = merge_in(root, train=data, dev=data)
    assert (merged.texts(), merged.texts("dev")) == (["train a 0", "train b 0"], ["val 0"])


def test_a_missing_split_is_never_replaced_by_another(data, merge):
    folder = write_librispeech(data / "LibriSpeech", {"test-clean": ["VIER"]})
    with pytest.raises(UserError, match="has no train split, only test-clean"):
        merge(folder)
    assert merge(folder / "test-clean").texts() == ["vier"]


def test_the_language_picks_among_several(data, merge):
    write_common_voice(data / "de", {"train": ["eins"]})
    write_common_voice(data / "fr", {"train": ["un"]})
    with pytest.raises(UserError, match=r"holds several corpora \(de, fr\)"):
        merge(data)
    assert merge(data, text={"language": "fr"}).texts() == ["un"]


def test_what_is_no_corpus_is_refused(data, merge):
    with pytest.raises(UserError, match=r"corpus\.train: .*gone\.json does not exist"):
        merge(data / "gone.json")
    with pytest.raises(UserError, match="is not a manifest"):
        merge(write_clip(data / "a.wav"))
    with pytest.raises(UserError, match="holds no corpus"):
        merge(data)


def test_a_new_librispeech_chapter_is_noticed(data, merge):
    folder = write_librispeech(data / "LibriSpeech", {"train-clean-100": ["EINS"]})
    assert merge(folder).texts() == ["eins"]
    write_clip(folder / "train-clean-100/10/6/10-6-0000.flac")
    write_lines(folder / "train-clean-100/10/6/10-6.trans.txt", ["10-6-0000 ZWEI"])
    assert merge(folder).texts() == ["eins", "zwei"]


def test_voxpopuli_sessions_are_cut_by_their_annotations(data, merge):
    write_clip(data / "raw_audios/original/2018/20180207-0900-PLENARY_original.ogg", 4)
    lines = [
        "id|session_id|speaker_id|original_text|normed_text|start_time|end_time|split",
        'a|20180207-0900-PLENARY|1|"Eins.|eins|0.5|2.0|train',
        "b|20180207-0900-PLENARY|2|Zwei.|zwei|2.0|3.0|test",
    ]
    (data / "asr_de.tsv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    merged = merge(data, test=data)
    assert [(row.text, row.duration) for row in merged.rows()] == [("eins", 1.5)]
    assert merged.texts("test") == ["zwei"]


def test_voxpopuli_clips_are_their_spans_of_speech_as_published(data, merge):
    session = write_clip(data / "raw_audios/original/2018/2018_original.ogg", 4)
    lines = [
        "id_|session_id|speaker_id|normed_text|start_time|end_time|split|vad",
        "a|2018|1|eins|0|4|train|[[0.5, 1.0], [2.0, 3.0]]",
        "b|2018|1|zwei|0|4|train|[[3.0, 3.5]]",
    ]
    joined, single = merge(write_lines(data / "asr_de.tsv", lines)).rows()
    samples = soundfile.read(session)[0]
    assert np.allclose(
        joined.load_audio(), np.r_[samples[8000:16_000], samples[32_000:48_000]], atol=1e-4
    )
    assert np.allclose(single.load_audio(), samples[48_000:56_000], atol=1e-4)


def test_riva_german_finds_its_three_corpora(cli, data, root):
    german = SENTENCES | {"train": ["Das Café hat 2 Türen.", "Привет"]}
    write_common_voice(data / "cv-corpus-21.0-2025-03-14/de", german)
    write_common_voice(data / "cv-corpus-21.0-2025-03-14/en", SENTENCES)
    write_mls(data / "mls_german", SENTENCES)
    write_mls(data / "mls_dutch", {"train": ["een"]})
    write_voxpopuli(data / "voxpopuli/transcribed_data/de", SENTENCES)
    overrides = ["experiment=riva_german", f"data_dir={data}", f"root={root}"]
    metrics = cli("merge", *overrides, "--json").json["merge"]["metrics"]
    assert [metrics[split]["rows"] for split in SPLITS] == [5, 3, 3]
    assert [source["name"] for source in metrics["sources"]] == [
        "commonvoice",
        "mls",
        "voxpopuli",
    ] * 3
    assert metrics["sources"][0]["rejected"] == {"characters outside text.alphabet": 1}
    merged = (root / "manifests/riva_german/train_manifest_merged.json").read_text()
    assert '"das cafe hat zwei türen"' in merged
    config = compose_config(overrides)
    assert (config.tokenizer.vocab_size, config.model.encoder.d_model) == (1024, 512)

    shutil.rmtree(data / "mls_german")
    assert "holds no mls corpus for language de" in cli("merge", *overrides).err
    assert "data_dir" in cli("merge", "experiment=riva_german", f"root={root}").err


@pytest.mark.slow
def test_real_samples(real_data, merge):
    layouts = real_data / "layouts"
    merged = merge([layouts / "commonvoice", layouts / "ljspeech"], test=layouts / "LibriSpeech")
    found = {source["format"]: source["rows"] for source in merged.metrics["sources"]}
    assert found == {"commonvoice": 170, "ljspeech": 8, "librispeech": 4, "nemo": 1}
    assert merged.metrics["sources"][0]["hours"] * 60 == pytest.approx(17.2, abs=0.1)


@pytest.mark.parametrize(
    ("path", "format", "rows"),
    [
        ("commonvoice-escaped/validated.tsv", "commonvoice", 200),
        ("voxpopuli/asr_dev.tsv", "voxpopuli", 100),
        ("mls/transcripts.txt", "mls", 4),
    ],
)
def test_real_listings_without_their_audio(path, format, rows, real_data, data, merge):
    path = real_data / "layouts" / path
    merged = merge(write_corpus(data / "m.json"), test=path)
    source = merged.metrics["sources"][-1]
    assert (source["format"], source["rejected"]) == (format, {"audio file not found": rows})
    if format == "commonvoice":
        with path.open(encoding="utf-8") as file:
            sentences = [row["sentence"] for row in csv.DictReader(file, delimiter="\t")]
        read = [row["text"] for row in merged.rejected]
        assert [text.strip('"') for text in read] == [text.strip('"') for text in sentences]
