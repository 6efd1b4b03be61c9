"""Whether tuning helped and what it cost, with a parent that has learnt the demo."""

import json
import shutil
from pathlib import Path

import pytest

from asrflow.base.files import read_json_lines
from asrflow.io.rows import read_rows
from asrflow.pipeline.decoding import other_model
from asrflow.scoring.errors import count_errors
from tests.parents.stand_ins import in_a_higher_voice
from tests.support.export import hybrid_of
from tests.support.models.demo import MODEL
from tests.support.scoring import rows_of, write_manifest
from tests.support.training import before_each_step, frozen_job

pytestmark = pytest.mark.slow
BARELY = ("trainer.max_steps=1", "model.optim.lr=1e-9", "batch.seconds=4", "batch.workers=0")


def test_a_hybrid_starts_from_its_ctc_head_and_gets_better(cli, trained, tmp_path):
    from asrflow.acoustic.model.model import AcousticModel

    hybrid = hybrid_of(AcousticModel.restore(MODEL).nemo, trained.tokenizer.path)
    hybrid.save_to(parent := tmp_path / "hybrid.nemo")
    train, dev = (
        in_a_higher_voice(tmp_path, split, rows)
        for split, rows in (
            ("train", rows_of(trained, "train")[::6]),
            ("dev", rows_of(trained, "dev", 16)),
        )
    )
    clips, first = [row.load_audio() for row in read_rows(dev)], []
    hybrid.change_decoding_strategy(decoder_type="ctc", verbose=False)
    theirs = [each.text for each in hybrid.transcribe(clips, verbose=False)]

    def transcribe_once(module, _):
        from asrflow.acoustic.decoding.ctc import CtcRecogniser

        if not first:
            module.model.nemo.eval()
            first.extend(CtcRecogniser(module.model).texts(module.model.log_probs(clips)))
            module.model.nemo.train()

    old = write_manifest(tmp_path / "old.json", rows_of(trained, "test", 4))
    words = (f"root={tmp_path}", f"corpus.train={train}", f"corpus.dev={dev}")
    words += (f"init_from={parent}", f"parent_domain.test={old}", "batch.workers=0")
    words += ("trainer.max_steps=60", "batch.seconds=10", "model.optim.lr=1e-3")
    with before_each_step(transcribe_once):
        summary = cli("train", *words).out
    assert first == theirs

    scored = cli("evaluate", "--json", words[0]).json["evaluate"]
    scores, rows = scored["metrics"]["dev"], [*read_json_lines(Path(scored["path"], "dev.jsonl"))]
    assert scored["reused"]
    assert [row["parent_text"].split() for row in rows] == [text.split() for text in theirs]
    assert scores["parent"]["wer"] == count_errors([row["text"] for row in rows], theirs).wer
    assert scores["against_parent"]["interval"][1] < 0
    assert scored["metrics"]["parent_domain"]["parent"]["wer"] < 0.05
    [line] = (line for line in summary.splitlines() if line.endswith("better"))
    assert f"{100 * scores['parent']['wer']:.2f} %" in line
    for said in ("parent_domain.test", "through its CTC head", "tokenizer was kept"):
        assert said in summary

    assert (
        cli("transcribe", "--from", parent, words[0], tmp_path / "dev0.wav")
        .out.strip()
        .endswith(theirs[0])
    )
    parent.unlink()
    assert cli("evaluate", "--json", words[0]).json["evaluate"]["reused"]
    assert "is gone or has changed" in cli("evaluate", words[0], "decoding.max_seconds=3").err


def test_scores_with_and_without_case_and_punctuation(
    cli, trained, trained_copy, tmp_path, monkeypatch
):
    """The letters that the parent lacks are added, and it still writes what it did."""
    words = [f"root={trained_copy}", "init_from=shared", "tokenizer.from_parent=extend"]
    for split in ("train", "dev"):
        records = [
            {"audio_filepath": row.audio_filepath, "text": f"{row.text.capitalize()}."}
            for row in rows_of(trained, split, 4)
        ]
        (tmp_path / f"{split}.json").write_text("".join(f"{json.dumps(r)}\n" for r in records))
        words.append(f"corpus.{split}={tmp_path / split}.json")
    words += ["text.lower_case=false", "text.keep_characters=.", *BARELY]
    assert cli("train", *words).out.count("dev, no case or punctuation") == 2
    made = cli("train", "--json", *words).json
    assert made["tokenizer"]["metrics"]["vocab_size"] > trained.tokenizer.metrics["vocab_size"]
    dev = made["evaluate"]["metrics"]["dev"]
    assert dev["errors"] == dev["parent"]["errors"] == 2 * dev["rows"]
    assert dev["plain"]["errors"] == dev["plain"]["parent"]["errors"] == 0

    # The parent has decoded these rows for the first child, and is not opened for the second.
    monkeypatch.delattr(other_model, "open_recogniser")
    again = cli("train", "--json", *words, "seed=1").json["evaluate"]
    assert (again["reused"], again["metrics"]["dev"]["parent"]) == (False, dev["parent"])


def test_rows_of_the_parents_domain_fill_their_share(trained, few_clips, tmp_path):
    import numpy as np

    from asrflow.acoustic.training.data.index import read_row
    from asrflow.acoustic.training.data.sampler import Sampler
    from asrflow.acoustic.training.run_folder import RunFolder

    old = write_manifest(tmp_path / "old.json", rows_of(trained, "train")[-60:])
    words = (
        f"root={tmp_path}",
        f"corpus.train={few_clips.manifest('train')}",
        f"init_from={MODEL}",
    )
    job = frozen_job(*words, f"parent_domain.train={old}", "parent_domain.share=0.4")
    assert not any("parent_domain" in row["source"] for row in read_json_lines(job.dev_manifest))
    index = np.load(RunFolder(job.run_folder).row_index)
    sampler = Sampler(index, job.batch.seconds, job.batch.buckets, [1.0], 0)
    seconds = {True: 0.0, False: 0.0}
    for step in range(20 * sampler.steps_an_epoch):
        for number in sampler.rows_at(step).numbers:
            row = read_row(job.train_manifest, index, number)
            seconds["parent_domain" in row.fields["source"]] += row.duration
    assert seconds[True] / sum(seconds.values()) == pytest.approx(0.4, abs=0.05)


def test_an_ancestor_in_another_workspace_counts_for_leaks(cli, trained, few_clips, tmp_path):
    elsewhere = trained.train.path / "model.nemo"
    seen = write_manifest(tmp_path / "seen.json", rows_of(trained, "train")[-2:])
    words = (f"root={tmp_path}", *few_clips.overrides, f"parent_domain.test={seen}")
    result = cli("train", "--json", *words, f"init_from={elsewhere}", *BARELY)
    assert result.json["evaluate"]["metrics"]["parent_domain"]["rows_trained_on"] == 2
    assert "2 of the 2 rows of parent_domain.test" in result.err

    copy = shutil.copy(Path(result.json["train"]["path"], "model.nemo"), tmp_path / "copy.nemo")
    scored = cli("evaluate", "--json", "--from", copy, words[0], f"corpus.test={seen}").json
    assert scored["evaluate"]["metrics"]["test"]["rows_trained_on"] == 2
