"""How `benchmarks.gpu_check` runs its checks and reports them. The checks here are toys."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from benchmarks.gpu_check import runner
from benchmarks.gpu_check.runner import FAILED, NOT_RUN, PASSED, Check, Finding, Setting, Verdict


def works(_setting):
    print("said aloud")
    return Finding(str(os.getpid()))


def is_wrong(_setting):
    return runner.passed_if(False, "WER 80%")


def raises(_setting):
    raise RuntimeError("CUDA error: device-side assert\nmore")


def lacks_a_gpu(_setting):
    raise runner.DoesNotApply("there is one GPU")


def crashes(_setting):
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(setting):
    (setting.scratch / "child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    time.sleep(600)


def check(function, seconds=60):
    return Check(function.__name__, "", f"{__name__}:{function.__name__}", seconds)


@pytest.mark.slow
def test_an_error_a_crash_or_a_hang_costs_one_check(tmp_path):
    toys = map(check, (works, lacks_a_gpu, is_wrong, raises, crashes, works))
    checks = [*toys, check(hangs, seconds=1), check(works)]
    verdicts = list(runner.run_checks(checks, Setting(tmp_path, tmp_path, True), 600))
    statuses = [PASSED, NOT_RUN, FAILED, FAILED, FAILED, PASSED, FAILED, PASSED]
    assert [verdict.status for verdict in verdicts] == statuses
    found = [verdict.found for verdict in verdicts]
    assert found[2:4] == ["WER 80%", "RuntimeError: CUDA error: device-side assert"]
    assert "killed by signal 9" in found[4]
    assert found[6].startswith("no result in 1 s")
    assert len({found[0], found[5], found[7]}) == 3
    assert (tmp_path / "works.log").read_text() == "said aloud\n"
    assert "Traceback" in (tmp_path / "raises.log").read_text()
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_checks_that_the_time_does_not_reach_fail(tmp_path):
    [verdict] = runner.run_checks([check(works)], Setting(tmp_path, tmp_path, True), 0)
    assert (verdict.status, verdict.found[:16]) == (FAILED, "no time was left")


def test_without_a_gpu_it_says_so_and_fails(monkeypatch, tmp_path, capfd):
    from benchmarks.gpu_check.__main__ import main

    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert main(["--output", str(tmp_path / "out")]) == 1
    assert "sees no GPU" in capfd.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_page_compares_with_the_peers_that_ran_and_keeps_an_error_as_text():
    from benchmarks.gpu_check.checks import CHECKS
    from benchmarks.gpu_check.page import page

    stock, lhotse, eager, *_ = CHECKS[-5:]
    others = {"seconds_a_step": 150, "padding": 0, "data_wait": 0, "gpu_mb": 1, "precision": "32"}
    verdicts = [
        Verdict(stock, PASSED, "", others | {"speed": 400}, 30),
        Verdict(lhotse, FAILED, "a | <b>", {}, 30),
        Verdict(eager, PASSED, "", others | {"speed": 1000}, 30),
    ]
    text = page("a machine", verdicts, planned=4, is_small=False)
    assert "**2 passed, 1 FAILED, 1 not reached**, in 1.5 minutes" in text
    assert r"| FAILED | a \| \<b\> |" in text
    assert "| asrflow without torch.compile | 32 | 1,000 | 2.50 |  | 150 |" in text
