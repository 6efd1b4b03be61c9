"""Trials whose train and evaluate stages only pretend, so that a sweep takes seconds.

The errors on dev are fewest at a learning rate of 1e-3; on test, higher rates always win.
"""

import json
import math
import os
import signal
import time

from asrflow.base.errors import UserError
from asrflow.pipeline.run import Run, StageResult
from asrflow.pipeline.work import Work
from asrflow.scoring.bootstrap import interval
from asrflow.scoring.errors import count_rows, total
from asrflow.store.artifact import Job

ROWS = 100
KILLED, REFUSED, CRASHING, HANGING = 901, 902, 903, 904


class ToyRun(Run):
    def __init__(self, config, overrides):
        super().__init__(config)

    def need(self, stage):
        if stage not in self.results:
            config = self.config
            settings = {"lr": config.model.optim.lr, "seed": config.seed}
            inputs = {"train": self.need("train")} if stage == "evaluate" else {}
            job = Job(stage, 1, settings, {}, getattr(self, f"_{stage}"), inputs)
            self.results[stage] = StageResult(*self.obtain(job), seconds=0.0)
            if not self.only_looking:
                self.give_name(self.results[stage].artifact)
        return self.results[stage].artifact

    def _train(self, folder):
        seed, root = self.config.seed, self.config.root
        with (root / "trained.txt").open("a") as log:
            print(seed, os.getpid(), self.config.trainer.threads, file=log)
        if seed == KILLED:
            os.kill(os.getpid(), signal.SIGKILL)
        if seed == REFUSED:
            raise UserError("=this seed is refused")
        if seed == CRASHING:
            raise ZeroDivisionError("a bug")
        while seed == HANGING and not (root / "go on").exists():
            time.sleep(0.05)
        return {}

    def _evaluate(self, folder):
        lr = 1e-3 if self.config.model.optim.lr == "auto" else self.config.model.optim.lr
        wrong = {
            "dev": 5 + 40 * abs(math.log10(lr / 1e-3)),
            "test": 50 - 10 * math.log10(lr / 1e-3),
        }
        metrics = {"leading_rate": "wer"}
        for split, count in wrong.items():
            texts = ["a x" if number < round(count) else "a b" for number in range(ROWS)]
            lines = (json.dumps({"text": "a b", "pred_text": text}) + "\n" for text in texts)
            (folder / f"{split}.jsonl").write_text("".join(lines))
            rows = count_rows(["a b"] * ROWS, texts)
            metrics[split] = total(rows).as_json() | {"wer_interval": interval(rows)}
        return metrics


TOY_WORK = Work(("train", "evaluate"), ToyRun)


def trainings(root):
    """The seed, process and threads of each training that began."""
    log = root / "trained.txt"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []
