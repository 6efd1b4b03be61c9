"""Dev and test rows that are very long, very short or without words."""

import json
import sys
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from asrflow.api import Workspace
from asrflow.base.files import read_json_lines
from asrflow.config.compose import compose_config
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.stages import evaluate
from asrflow.pipeline.work import Work
from asrflow.scoring.errors import count_row
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store
from benchmarks.measure import measure
from tests.support.scoring import join_clips, rows_of
from tests.support.training import small_job

ONE_RANK = SimpleNamespace(
    index=0, is_first=True, world_size=1, sum_over_ranks=lambda values: values
)


def manifest_of(path, *rows):
    lines = (
        json.dumps({"audio_filepath": str(audio), "text": text}) + "\n" for audio, text in rows
    )
    path.write_text("".join(lines))
    return path


def long_row(folder, rows):
    join_clips(folder / "long.wav", rows, 0.5)
    return folder / "long.wav", " ".join(row.text for row in rows)


def blip(folder):
    soundfile.write(folder / "blip.wav", np.random.default_rng(0).normal(0, 0.1, 240), 16_000)
    return folder / "blip.wav"


def evaluate_and_validate(cli, trained, root, dev):
    """The evaluation's dev scores and records. Validation must count the same errors."""
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.training.validation import Validator

    result = cli("evaluate", f"root={root}", f"corpus.dev={dev}", f"corpus.test={dev}", "--json")
    folder, scores = (
        Path(result.json["evaluate"]["path"]),
        result.json["evaluate"]["metrics"]["dev"],
    )
    merge = Store(root).input_of(Artifact.open(folder), "merge")
    no_training_rows = SimpleNamespace(spread_rows=lambda _: (), text=compose_config([]).text)
    validator = Validator(merged_manifest(merge.path, "dev"), no_training_rows, ONE_RANK, 120)
    validation = validator.validate(AcousticModel.restore(trained.train.path / "model.nemo"))
    assert validation.counts.as_json().items() <= scores.items()
    return scores, list(read_json_lines(folder / "dev.jsonl"))


@pytest.mark.slow
def test_a_long_row_is_decoded_in_chunks_and_a_blip_ends_nothing(
    cli, trained, trained_copy, tmp_path, monkeypatch
):
    from asrflow.acoustic.lean.model import LeanModel

    lengths, log_probs = [], LeanModel.log_probs
    monkeypatch.setattr("asrflow.acoustic.decoding.recogniser.Recogniser.longest_clip_seconds", 30)
    monkeypatch.setattr(
        LeanModel,
        "log_probs",
        lambda model, clips: lengths.extend(map(len, clips)) or log_probs(model, clips),
    )
    clips = rows_of(trained, "dev", 10)
    ordinary = (clips[0].audio_filepath, clips[0].text)
    dev = manifest_of(
        tmp_path / "dev.json", ordinary, long_row(tmp_path, clips), (blip(tmp_path), "ja")
    )
    scores, (short, long, _) = evaluate_and_validate(cli, trained, trained_copy, dev)
    assert (scores["rows"], min(lengths)) == (3, 240)
    assert max(lengths) <= 30 * 16_000 < long["duration"] * 16_000
    assert count_row(long["text"], long["pred_text"]).cer < 0.1
    assert long["pred_text"].split()[0] == short["pred_text"].split()[0]


def test_output_for_rows_with_no_text_counts_as_insertions(cli, trained, trained_copy, tmp_path):
    soundfile.write(tmp_path / "quiet.wav", np.zeros(16_000), 16_000)
    speech = rows_of(trained, "dev", 1)[0].audio_filepath
    dev = manifest_of(tmp_path / "dev.json", (speech, ""), (tmp_path / "quiet.wav", ""))
    scores, records = evaluate_and_validate(cli, trained, trained_copy, dev)
    written = sum(len(record["pred_text"].split()) for record in records)
    assert (scores["rows"], scores["words"]) == (2, 0)
    assert scores["insertions"] == scores["errors"] == scores["wer"] == written > 0


@pytest.mark.slow
def test_an_export_is_checked_on_a_blip_and_on_rows_with_no_text(
    cli, trained, trained_copy, tmp_path
):
    speech = rows_of(trained, "dev", 1)[0].audio_filepath
    dev = manifest_of(tmp_path / "dev.json", (blip(tmp_path), ""), (speech, ""))
    sets = (f"corpus.dev={dev}", f"corpus.test={dev}", "decoding=beam_lm", "decoding.lm_weight=1")
    metrics = cli("export", f"root={trained_copy}", *sets, "--json").json["export"]["metrics"]
    assert metrics["checked_rows"] == 2
    assert metrics["onnx_wer"] == metrics["pytorch_wer"] > 1


@pytest.mark.slow
def test_training_and_evaluating_with_a_dev_row_of_20_minutes_takes_under_2_gb(trained, tmp_path):
    clips = list(islice(cycle(rows_of(trained, "dev")), 400))
    dev = manifest_of(tmp_path / "long.json", long_row(tmp_path, clips), (blip(tmp_path), "ja"))
    assert soundfile.info(tmp_path / "long.wav").duration > 20 * 60
    job = small_job(tmp_path, f"corpus.dev={dev}", "trainer.max_steps=5")
    run = measure([sys.executable, "-m", "asrflow", "train", "--json", *job])
    stages = json.loads(run.stdout)
    assert stages["evaluate"]["metrics"]["dev"]["rows"] == 2
    assert stages["evaluate"]["metrics"]["dev"]["cer"] == stages["train"]["metrics"]["val_cer"]
    assert run.peak_bytes < 2e9


def test_the_chunk_settings_are_in_the_key_only_where_a_row_is_long(
    trained, trained_copy, tmp_path
):
    def key(dev, *overrides):
        words = (f"corpus.dev={dev}", *overrides)
        asked = Workspace(trained_copy).config(*words)
        return evaluate.prepare(Work.of("evaluate", words).new_run(asked)).key

    row = rows_of(trained, "dev", 1)[0]
    short = manifest_of(tmp_path / "short.json", (row.audio_filepath, row.text))
    long = manifest_of(tmp_path / "long.json", long_row(tmp_path, rows_of(trained, "dev")))
    assert key(short) == key(short, "decoding.chunk_seconds=10")
    assert key(long) != key(long, "decoding.chunk_seconds=10")


def test_capitals_and_marks_that_the_references_lack_are_no_errors(
    cli, trained, trained_copy, tmp_path, monkeypatch
):
    from asrflow.acoustic.lean.model import LeanModel
    from asrflow.acoustic.model.model import AcousticModel

    for kind in (AcousticModel, LeanModel):
        monkeypatch.setattr(kind, "text", lambda *given, text=kind.text: f"{text(*given).title()}!")
    rows = [(row.audio_filepath, row.text) for row in rows_of(trained, "dev", 2)]
    dev = manifest_of(tmp_path / "dev.json", *rows)
    assert evaluate_and_validate(cli, trained, trained_copy, dev)[0]["wer"] < 0.3
