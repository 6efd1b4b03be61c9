"""Trials whose train and evaluate stages only pretend, so that a sweep takes seconds.

The errors on dev are fewest at a learning rate of 1e-3; on test, higher rates always win.
"""

import json
import math
import os
import signal
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.pipeline.graph import stages
from asrflow.scoring.analysis import ScoredRow, overall_scores
from asrflow.store.artifact import Job

ROWS = 100
KILLED, REFUSED, CRASHING, HANGING = 901, 902, 903, 904


def toy_stages():
    def pretending(name, build):
        def prepare(run):
            config = run.config
            settings = {"lr": config.model.optim.lr, "seed": config.seed}
            inputs = {"train": run.need("train")} if name == "evaluate" else {}
            settings |= {"decoding": config.decoding.keyed()} if inputs else {}
            return Job(name, 1, settings, {}, partial(build, config), inputs)

        return replace(stages()[name], prepare=prepare)

    return {"train": pretending("train", _train), "evaluate": pretending("evaluate", _evaluate)}


def use_toy_stages(monkeypatch):
    """In this process, and in those that it starts."""
    for name, stage in toy_stages().items():
        monkeypatch.setitem(stages(), name, stage)
    for folder in (Path(__file__).parents[2], Path(__file__).with_name("toy_site")):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def _train(config, folder):
    seed, root = config.seed, config.root
    with (root / "trained.txt").open("a") as log:
        print(seed, os.getpid(), config.trainer.threads, file=log)
    if seed == KILLED:
        os.kill(os.getpid(), signal.SIGKILL)
    if seed == REFUSED:
        raise UserError("=this seed is refused")
    if seed == CRASHING:
        raise ZeroDivisionError("a bug")
    while seed == HANGING and not (root / "go on").exists():
        time.sleep(0.05)
    return {}


def _evaluate(config, folder):
    lr = 1e-3 if config.model.optim.lr == "auto" else config.model.optim.lr
    wrong = {"dev": 5 + 40 * abs(math.log10(lr / 1e-3)), "test": 50 - 10 * math.log10(lr / 1e-3)}
    metrics = {"leading_rate": "wer", "decoding": {"strategy": "greedy"}}
    for split, count in wrong.items():
        texts = ["a x" if number < round(count) else "a b" for number in range(ROWS)]
        lines = (json.dumps({"text": "a b", "pred_text": text}) + "\n" for text in texts)
        (folder / f"{split}.jsonl").write_text("".join(lines))
        scores = overall_scores([ScoredRow("", "a b", text) for text in texts])
        metrics[split] = scores | {"by_source": {}, "rows_left_out": 0, "rows_trained_on": 0}
    return metrics


def trainings(root):
    """The seed, process and threads of each training that began."""
    log = root / "trained.txt"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []
