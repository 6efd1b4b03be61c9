"""`align`, `label` and `audit` on LibriSpeech. Run with -s for the figures.

ASRFLOW_TEST_LIBRISPEECH_MODEL names a .nemo file trained on `librispeech/train.json`; without it,
one is trained with the defaults.
"""

import os
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrflow.api import Workspace
from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from asrflow.io.records.cues import spoken_cues
from asrflow.io.rows import SAMPLE_RATE, SPLITS
from asrflow.io.textfile import open_text
from asrflow.scoring.errors import count_errors
from tests.data_engine import spoilt_data
from tests.data_engine.spoilt_data import Sentence, audio_of, rows_of, write_rows

pytestmark = pytest.mark.acceptance

WAV2VEC2 = "hf:facebook/wav2vec2-base-960h"


@pytest.fixture(scope="module")
def model(real_data, tmp_path_factory):
    if given := os.environ.get("ASRFLOW_TEST_LIBRISPEECH_MODEL"):
        return Path(given)
    sets = (f"corpus.{split}={real_data / 'librispeech' / split}.json" for split in SPLITS)
    train = Workspace(tmp_path_factory.mktemp("librispeech")).train(*sets)["train"]
    return train.path / "model.nemo"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


def by_recording(artifact):
    rows = read_json_lines(artifact.path / "manifest.json")
    return {Path(path).stem: [*of] for path, of in groupby(rows, lambda row: row["audio_filepath"])}


def test_align_passes_over_other_speech_and_unread_text(model, workspace, real_data, tmp_path):
    others = rows_of(real_data / "librispeech" / "test.json")
    unread = iter(row["text"].upper() for row in others[100:] if 12 < len(row["text"].split()) < 30)
    intro = np.concatenate([audio_of(row["audio_filepath"]) for row in others[:12]])
    truth = {}
    for recording in sorted((real_data / "long").glob("*.opus")):
        with open_text(recording.with_suffix(".srt")) as file:
            cues = spoken_cues(file)
        truth[recording.stem] = [Sentence(30 + c.start, 30 + c.end, c.text) for c in cues]
        texts = [cue.text for cue in cues]
        for quarter in (3, 2, 1):
            texts.insert(quarter * len(cues) // 4, next(unread))
        (tmp_path / f"{recording.stem}.txt").write_text(" ".join(texts))
        audio = np.concatenate([intro[: 30 * SAMPLE_RATE], audio_of(recording)])
        soundfile.write(tmp_path / f"{recording.stem}.wav", audio, SAMPLE_RATE)

    aligned = workspace.align(*sorted(tmp_path.glob("*.wav")), model=model)["align"]
    rows, kept = by_recording(aligned), aligned.metrics["words"]
    said = sum(len(each.text.split()) for sentences in truth.values() for each in sentences)
    wrong = sum(spoilt_data.misplaced_words(rows[name], truth[name]) for name in truth)
    print(f"{kept} of {said} words kept, {wrong} in the wrong row: {aligned.metrics}")
    assert all(row["duration"] <= 20 and row["offset"] > 29.5 for of in rows.values() for row in of)
    assert kept >= 0.85 * said
    assert wrong <= 0.02 * kept


def test_label_keeps_most_words_with_few_errors(workspace, real_data):
    """The words of rejected stretches count as errors too, so the WER of the rows is no higher."""
    labelled = workspace.label(real_data / "long", model=WAV2VEC2)["label"]
    rows = by_recording(labelled)
    said = [(real_data / "long" / f"{name}.txt").read_text().lower() for name in rows]
    counts = count_errors(said, [" ".join(row["text"] for row in of) for of in rows.values()])
    print(f"{labelled.metrics}, {counts.as_json()}")
    assert len(rows) == 2
    assert labelled.metrics["words"] >= 0.8 * counts.words
    assert counts.errors < 0.05 * counts.words


def test_audit_finds_spoilt_rows(model, workspace, real_data, tmp_path):
    rows = spoilt_data.spoil(rows_of(real_data / "librispeech" / "test.json"))
    audit = workspace.audit(write_rows(tmp_path / "spoilt.json", rows), model=model)["audit"]
    assert_finds_the_spoilt(audit)


def test_audit_finds_spoilt_rows_that_the_model_has_trained_on(workspace, tmp_path):
    rows = [row for manifest in sorted(DEMO_DIR.glob("train_*.json")) for row in rows_of(manifest)]
    spoilt = write_rows(tmp_path / "spoilt.json", spoilt_data.spoil(rows))
    sets = f"corpus.train={spoilt}", f"corpus.dev={DEMO_DIR / 'dev.json'}"
    train = workspace.train(*sets, "corpus.max_chars_per_second=null")["train"]
    assert_finds_the_spoilt(workspace.audit(model=train)["audit"])


def assert_finds_the_spoilt(audit):
    found, lost = spoilt_data.found_and_lost(audit.path)
    print(f"{found:.1%} of the spoilt rows found, {lost:.1%} of the rest lost: {audit.metrics}")
    assert found >= 0.9
    assert lost <= 0.03


def test_a_round_of_labelling_lowers_the_wer(workspace, real_data, tmp_path):
    """One transcribed hour, against that hour and four that Whisper labelled, for equal steps.

    wav2vec2-base-960h may not be the teacher here, since it has trained on these transcripts.
    """
    corpus = real_data / "librispeech"
    rows = rows_of(corpus / "train.json")
    speakers = sorted({row["speaker"] for row in rows})[:5]
    hour = write_rows(tmp_path / "hour.json", [r for r in rows if r["speaker"] in speakers])
    rest = [row["audio_filepath"] for row in rows if row["speaker"] not in speakers]
    raw = write_rows(tmp_path / "raw.json", [{"audio_filepath": path} for path in rest])
    labels = workspace.label(raw, "text=en", model="hf:openai/whisper-tiny")["label"]
    alike = [
        *("text=en", f"corpus.dev={corpus / 'dev.json'}", f"corpus.test={corpus / 'test.json'}"),
        *("model=conformer_ctc_mini", "tokenizer.vocab_size=128", "batch.seconds=40"),
        *("trainer.max_steps=1600", "augment.unmasked_steps=320", "trainer.val_check_interval=400"),
    ]
    first = workspace.train(f"corpus.train={hour}", *alike, "name=hour")["evaluate"]
    both = f"corpus.train=[{hour},{{ref:{labels.label}}}]"
    second = workspace.train(both, *alike, "name=round")["evaluate"]
    print(labels.metrics, workspace.diff(first, second), sep="\n")
    assert second.metrics["test"]["wer_interval"][1] < first.metrics["test"]["wer"]
