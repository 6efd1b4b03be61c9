"""asrflow from Python: the same stages, overrides and store as the command line.

from asrflow.api import Workspace

workspace = Workspace("experiments")
results = workspace.train("corpus.train=data/train.json", "trainer.max_steps=2000")
results["evaluate"].metrics["dev"]["wer"]
"""

import os
from functools import partial
from pathlib import Path
from typing import Any

from asrflow.base.errors import AsrflowError, UserError
from asrflow.config.compose import compose_config, compose_single_run
from asrflow.config.overrides import quoted
from asrflow.config.schema import Config
from asrflow.lineage.plan import Step, make_plan
from asrflow.pipeline.pinning import pinned_run
from asrflow.pipeline.work import TARGETS, Work, command_overrides
from asrflow.slurm.requeue import leading
from asrflow.store.artifact import Artifact
from asrflow.store.refs import LATEST, resolve
from asrflow.store.store import Store

__all__ = ["Artifact", "AsrflowError", "Config", "Step", "UserError", "Workspace"]

Results = dict[str, Artifact]
PathLike = str | os.PathLike[str]


class Workspace:
    """Each stage method takes overrides as typed in a shell, and returns artifacts by stage."""

    def __init__(self, root: PathLike = ".", config_dir: PathLike | None = None) -> None:
        self.root = Path(os.path.abspath(os.path.expanduser(root)))
        self._config_dir = None if config_dir is None else Path(config_dir).absolute()

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    def merge(self, *overrides: str) -> Results:
        return self._command("merge", overrides)

    def shard(self, *overrides: str) -> Results:
        return self._command("shard", overrides)

    def tokenizer(self, *overrides: str) -> Results:
        return self._command("tokenizer", overrides)

    def train(self, *overrides: str) -> Results:
        """Merge, tokenizer, train and evaluate."""
        return self._command("train", overrides)

    def run(self, *overrides: str) -> Results:
        """Every stage, through export."""
        return self._command("run", overrides)

    def lm(self, *overrides: str, model: PathLike | Artifact = LATEST) -> Results:
        return self._from_model("lm", overrides, model)

    def evaluate(self, *overrides: str, model: PathLike | Artifact = LATEST) -> Results:
        """Score a trained model: a REF, a `.nemo` file or an artifact. Never starts training."""
        return self._from_model("evaluate", overrides, model)

    def export(self, *overrides: str, model: PathLike | Artifact = LATEST) -> Results:
        return self._from_model("export", overrides, model)

    def sweep(self, *overrides: str) -> list[dict[str, Any]]:
        """`asrflow train -m`: the leaderboard's rows, best first."""
        from asrflow.sweep.run import run_sweep

        words = self._words("train", overrides)
        return run_sweep(Work(TARGETS["train"]), words, self._config_dir).rows()

    def plan(self, *overrides: str, exact: bool = False) -> list[Step]:
        """What `train` would reuse or build, and why."""
        return make_plan(self.config(*overrides), TARGETS["train"], exact)

    def config(self, *overrides: str) -> Config:
        return compose_config(self._words("train", overrides), self._config_dir)

    def get(self, ref: PathLike = LATEST) -> Artifact:
        """The artifact that a REF stands for, checked for damage."""
        return resolve(Store(self.root), os.fspath(ref))

    def artifacts(self, stage: str = "*") -> list[Artifact]:
        """Oldest first."""
        return Store(self.root).artifacts(stage)

    def _words(self, command: str, overrides: tuple[str, ...]) -> list[str]:
        return [*command_overrides(command), *overrides, f"root={quoted(str(self.root))}"]

    def _command(self, command: str, overrides: tuple[str, ...]) -> Results:
        return self._complete(Work(TARGETS[command]), self._words(command, overrides))

    def _from_model(
        self, stage: str, overrides: tuple[str, ...], model: PathLike | Artifact
    ) -> Results:
        ref = model.label if isinstance(model, Artifact) else os.fspath(model)
        work = Work((stage,), partial(pinned_run, ref))
        return self._complete(work, self._words(stage, overrides))

    def _complete(self, work: Work, words: list[str]) -> Results:
        run = work.make_run(compose_single_run(words, self._config_dir), words)
        with leading(run.config):
            work.complete(run)
        return {stage: result.artifact for stage, result in run.results.items()}
