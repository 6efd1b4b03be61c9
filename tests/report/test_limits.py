"""What is said to limit a model, for curves of each kind."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from asrflow.acoustic.training.metrics import TrainMetrics
from asrflow.config.compose import compose_config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.report.diagnosis import model_limits
from asrflow.report.limits import Training, limits_of
from asrflow.store.artifact import Artifact
from asrflow.store.refs import resolve
from asrflow.store.store import Store

FALLING, FLAT, RISING = [80, 50, 40, 34, 30, 28], [40, 22, 20, 20, 20, 20], [40, 20, 21, 23, 25, 26]
LEARNT = [38, 12, 6, 3, 2, 1]
HOUR = {"hours": 1, "rows": 900, "characters": 50_000, "words": 9000, "longest_seconds": 9}
HOUR |= dict.fromkeys(("speakers", "shared_speakers", "shared_sentences"), 0)
HOUR |= dict.fromkeys(("alphabet", "digest", "text_digest", "unseen_characters"), "")
SOURCE = {"name": "a", "path": "a", "format": "nemo", "weight": None, "rows_in": 900, "hours": 1}


def run(dev, train=(), corpus=None, loss=lambda step: 1000 / step, **metrics):
    """The CERs are in percent, one for every 100 steps. Without `train`, as in an old record."""
    history = []
    for place, cer in enumerate(dev):
        step, rates = 100 * (place + 1), {"val_cer": cer / 100}
        rates |= {"train_cer": train[place] / 100} if train else {}
        history += [{"step": step, "loss": loss(step)}, {"step": step, **rates}]
    final = {**rates, "val_cer": min(dev) / 100, "val_wer": min(2 * min(dev) / 100, 1)}
    final |= {"steps": step, "val_words": 4000, "val_rows": 200}
    return Training("train/3fa2", TrainMetrics(**final | metrics), history, corpus=corpus)


def corpus(cut_by=None, narrow_band=0, **dev):
    sources = [SOURCE | {"split": "train"}, SOURCE | {"split": "dev", "narrow_band": narrow_band}]
    metrics = {"train": HOUR, "dev": HOUR | dev, "test": HOUR, "sources": sources}
    metrics |= {"rejected": 0, "corrected_durations": 0, "dev_cut_by": cut_by}
    return msgspec.convert(metrics, MergeMetrics)


CASES = {
    "all_blanks": [
        run([100, 100], [100, 100], val_blank_rows=190),
        run([100, 99]),
    ],
    "still_improving": [run(FALLING, FALLING), run(FALLING)],
    "overfitted": [run(RISING), run(RISING, stopped_early=True)],
    "underfitted": [run(FLAT, FLAT), run([98], [97], val_blank_rows=3)],
    "too_little_data": [
        run(FLAT, LEARNT, corpus(), epochs=50),
        run([40, 40, 40], [5, 3, 1], epochs=90),
        replace(run([40, 40, 40], [5, 3, 1], epochs=9), has_parent=True),
        run(FLAT, LEARNT, corpus(characters=25_000, cut_by="speaker")),
    ],
    "dev_unlike_train": [
        run([40, 40, 40], [5, 3, 1], epochs=9),
        run([100, 100], [9, 4], epochs=9, val_blank_rows=200),
        run(FLAT, LEARNT, corpus(characters=25_000)),
        run(FLAT, LEARNT, corpus(rows=100)),
        run(FLAT, LEARNT, corpus(narrow_band=0.9)),
    ],
    "too_little_data overfitted": [run(RISING, LEARNT)],
    "too_little_data still_improving": [run(FALLING, LEARNT)],
    "still_improving too_little_data": [run(FALLING, [70, 40, 30, 20, 15, 12])],
    "": [
        run([30, 3, 1, 0.5], [20, 0, 0, 0]),
        run([30, 5, 5, 5], [30, 5, 4, 4]),
        run(FLAT),
        run([40, 20, 20, 20, 20, 30]),  # one bad validation
        run(RISING, loss=float),  # it diverged
        run([12, 11, 10, 10, 9, 8], val_words=100),  # within chance
        run([150, 150]),  # all insertions
        Training("train/3fa2", TrainMetrics(steps=4, val_wer=1.0), []),
    ],
}


@pytest.mark.parametrize(
    ("kinds", "training"), [(kinds, each) for kinds, runs in CASES.items() for each in runs]
)
def test_curves_tell_what_limits_a_model(kinds, training):
    assert [limit.kind for limit in limits_of(training)] == kinds.split()


@pytest.mark.parametrize(
    ("config", "longer"),
    [
        ({}, "effort=4"),
        ({"effort": 0.5, "trainer": {"max_steps": "auto", "max_epochs": None}}, "effort=2"),
        ({"trainer": {"max_steps": 300_000}}, "trainer.max_steps=1200000"),
    ],
)
def test_a_longer_run_is_asked_for_with_the_key_that_set_its_length(config, longer):
    [limit] = limits_of(replace(run(FALLING), config=config, root="root=w"))
    further = "asrflow train continue_from=train/3fa2 root=w"
    assert limit.commands == [further, f"asrflow train ... {longer}"]


def test_a_poor_model_is_no_teacher_and_a_tuned_one_needs_no_parent():
    [poor] = limits_of(run(FLAT, LEARNT))
    [good] = limits_of(replace(run([9, 5, 5, 5], [9, 1, 1, 1]), has_parent=True))
    assert "init_from=" in poor.commands[0]
    assert poor.commands[1] == "asrflow label --from hf:TEACHER AUDIO"
    assert good.commands[0] == "asrflow label --from train/3fa2 AUDIO"


def test_the_suggested_overrides_are_settings():
    limits = (limit for runs in CASES.values() for each in runs for limit in limits_of(each))
    words = {word for limit in limits for line in limit.commands for word in shlex.split(line)}
    compose_config(sorted(word for word in words if "=" in word))


@pytest.fixture
def old(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures" / "format_1" / "workspace"
    return shutil.copytree(fixture, tmp_path / "<my> work", symlinks=True)


def test_the_report_of_an_old_model_names_its_limit(cli, old):
    [limit] = cli("report", "--json", f"root={old}").json["limits"]
    *_, continued, _, root = shlex.split(limit["commands"][0])
    assert (limit["kind"], root) == ("all_blanks", f"root={old}")
    assert resolve(Store(old), continued.removeprefix("continue_from=")).stage == "train"
    page = (old / "report.html").read_text()
    assert "<strong>All blanks.</strong>" in page
    assert "&lt;my&gt; work" in page


def test_winning_back_a_parents_score_is_no_improvement(old):
    store = Store(old)
    parent = resolve(store, "train/latest")
    (child := old / "child").mkdir()
    (child / "history.jsonl").write_text(
        '{"step": 1, "val_cer": 3.0}\n{"step": 3, "val_cer": 1.02}\n'
    )
    metrics = {"steps": 3, "val_wer": 1.0, "val_cer": 1.02, "val_words": 4000}
    record = parent.record | {"metrics": metrics}
    assert [limit.kind for limit in model_limits(store, Artifact.of_record(child, record))] == [
        "still_improving"
    ]
    record["inputs"] = {"init_from": {"stage": "train", "key": parent.key}}
    assert model_limits(store, Artifact.of_record(child, record)) == []
