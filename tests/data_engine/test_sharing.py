"""Work over several devices, and going on after a kill."""

from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.results import Share, ShareDone
from asrflow.config.compose import compose_config
from asrflow.corpus.audio.stream import Recording
from asrflow.data_engine.devices import Workers
from asrflow.data_engine.inference import complete
from asrflow.data_engine.records import InputAudio
from asrflow.pipeline.decoding import models
from asrflow.pipeline.graph import stage_named
from asrflow.pipeline.work import Work
from tests.data_engine import toy_worker
from tests.support.export import demo_rows
from tests.support.models.demo import MODEL
from tests.support.scoring import write_manifest

INPUTS = [InputAudio(Recording(f"{n}.wav"), {}, None, 10.0 + n, f"id{n}") for n in range(6)]


def workers(folder, *devices):
    return Workers(partial(toy_worker.start, folder, len(devices)), devices, folder / "log")


def devices_used(folder, *devices):
    found = complete(INPUTS, folder / "results", lambda: workers(folder, *devices), 1, "working")
    assert [segment.text for [segment] in found] == [each.audio_id for each in INPUTS]
    return [segment.pred_text for [segment] in found]


def test_finished_files_are_not_done_again_and_damaged_results_are(tmp_path):
    (tmp_path / "id3").write_text("stop")
    with pytest.raises(UserError, match="stop"):
        devices_used(tmp_path, "first")
    (tmp_path / "id3").unlink()
    [second] = (file for file in tmp_path.glob("results/*") if "id1" in file.read_text())
    second.write_text(second.read_text().replace("11.0", "12.0"))
    assert devices_used(tmp_path, "later") == ["first", "later", "first", *["later"] * 3]


def test_every_device_works_and_reports_its_progress(tmp_path):
    seconds, done, tasks = [], [], [[each] for each in INPUTS]
    workers(tmp_path, "a", "b").carry_out(tasks, seconds.append, lambda *both: done.append(both))
    assert sorted(found[0][0].text for _, found in done) == [each.audio_id for each in INPUTS]
    assert all(task[0].audio_id == found[0][0].text for task, found in done)
    assert {found[0][0].pred_text for _, found in done} == {"a", "b"}
    assert sum(seconds) == sum(each.seconds for each in INPUTS)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "message"), [("kill", "killed by signal 9"), ("gone", "gone")])
def test_a_process_that_fails_is_reported_and_loses_no_finished_work(tmp_path, fault, message):
    (tmp_path / "id0").write_text(fault)
    with pytest.raises(AsrflowError, match=message):
        devices_used(tmp_path, "a", "b")
    (tmp_path / "id0").unlink()
    assert devices_used(tmp_path, "later").count("later") <= 2


@pytest.mark.slow
def test_an_error_does_not_wait_for_the_other_processes(tmp_path):
    """Nor does Ctrl-C, which takes the same way out."""
    (tmp_path / "id5").write_text("gone")
    (tmp_path / "id4").write_text("hang")
    with pytest.raises(UserError, match="gone"):
        devices_used(tmp_path, "a", "b")


@pytest.mark.parametrize(
    ("gpus", "overrides", "devices"),
    [
        (3, [], ["cuda:0", "cuda:1", "cuda:2"]),
        (3, ["trainer.devices=2"], ["cuda:0", "cuda:1"]),
        (1, ["trainer.devices=8"], ["cuda:0"]),
        (3, ["decoding.device=cuda:2"], ["cuda:2"]),
        (3, ["trainer.accelerator=cpu", "trainer.devices=2"], ["cpu", "cpu"]),
        (0, [], ["auto"]),
    ],
)
def test_the_devices_that_a_config_gives(monkeypatch, gpus, overrides, devices):
    monkeypatch.setattr(models, "count_gpus", lambda: gpus)
    monkeypatch.setattr(models, "usable_cores", lambda: 4)
    assert models.devices_of(compose_config(overrides)) == devices


@pytest.mark.parametrize(
    ("command", "results"),
    [("evaluate", "dev.jsonl"), ("audit", "manifest.json")],
)
def test_shares_add_up_to_what_one_process_makes(cli, tmp_path, command, results):
    from asrflow.acoustic.lean.model import LeanModel

    rows = write_manifest(tmp_path / "rows.json", demo_rows(24))
    words = [f"corpus.dev={rows}" if command == "evaluate" else str(rows), "slurm.array=2"]
    words += ["decoding.batch_seconds=1"]
    alone = cli(command, "--json", "--from", MODEL, *words, f"root={tmp_path}/one").json[command]

    work, reports = Work.of(command, [*words, f"root={tmp_path}"], str(MODEL)), [None, None]
    for index in (0, 1):
        run = work.new_run(compose_config(work.overrides))
        job = stage_named(command).prepare(run)
        run.share = Share(index, 2, lambda *both, index=index: reports.__setitem__(index, both))
        with pytest.raises(ShareDone):
            job.build(tmp_path)
    assert all(done == pytest.approx(seconds) and done > 20 for done, seconds in reports)
    with patch.object(LeanModel, "log_probs", side_effect=AssertionError):
        joined = cli(command, "--json", "--from", MODEL, *words, f"root={tmp_path}").json[command]
    assert (joined["key"], joined["metrics"]) == (alone["key"], alone["metrics"])
    texts = (Path(each["path"], results).read_text() for each in (alone, joined))
    assert len({text.replace(f"{tmp_path}/one", str(tmp_path)) for text in texts}) == 1
