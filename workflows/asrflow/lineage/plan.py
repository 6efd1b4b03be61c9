"""What a run would reuse and what it would build, found out without adding to the store.

A key depends on the content of the stage before it, which is unknown until that is built. So the
merge and the tokenizer of a small corpus are rehearsed in a scratch folder; for a large one, the
plan says `maybe` where their result decides.
"""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from asrflow.acoustic.training.run_folder import RunFolder, runs_folder
from asrflow.base.settings import Choice
from asrflow.config.schema import Config, typed_config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.lineage.reasons import changed_rows, reasons_against
from asrflow.pipeline.graph import stage_named, stages_towards
from asrflow.pipeline.run import NotBuilt, Run
from asrflow.pipeline.sources import scan_corpus
from asrflow.pipeline.work import Work
from asrflow.store.artifact import Artifact, Job
from asrflow.store.changes import changes
from asrflow.store.store import Store

MOST_ROWS_REHEARSED = 10_000


@dataclass(frozen=True)
class Step:
    stage: str
    action: Literal["reuse", "build", "resume", "maybe"]
    key: str | None
    """None while it depends on a stage that is not built."""
    reasons: list[str] = field(default_factory=list)
    compared_with: str | None = None
    choices: Sequence[Choice] = ()
    needs: Mapping[str, int] = field(default_factory=dict)


def make_plan(work: Work, asked: Config, exact: bool = False) -> list[Step]:
    run = work.new_run(asked, builds=False)
    order = stages_towards(work.targets, run.config)
    if work.ref:
        order = [stage for stage in order if stage_named(stage).from_model]
    with tempfile.TemporaryDirectory(prefix="asrflow-plan-") as scratch:
        planner = _Planner(run, Store(Path(scratch)), exact)
        return [planner.step(stage) for stage in order]


class _Planner:
    def __init__(self, run: Run, scratch: Store, exact: bool) -> None:
        self._run, self._scratch, self._exact = run, scratch, exact
        self._steps: dict[str, Step] = {}

    def step(self, stage: str) -> Step:
        try:
            artifact = self._run.need(stage)
            step = Step(stage, "reuse", artifact.key)
        except NotBuilt as missing:
            job = missing.job
            step = self._step_for(job) if job.stage == stage else self._step_without_key(stage, job)
        self._steps[stage] = step
        return step

    def _step_for(self, job: Job) -> Step:
        if stage_named(job.stage).is_quick and self._is_worth_rehearsing:
            self._run.given[job.stage] = self._scratch.obtain(job, {})[0]
        earlier = self._earlier(job.stage)
        reasons = self._reasons(earlier, job) if earlier else ["it has never been built here"]
        action: Literal["build", "resume"] = "build"
        if checkpoints := RunFolder(runs_folder(self._run.config.root) / job.key).checkpoints():
            action, reasons = "resume", [f"unfinished; it goes on from {checkpoints[-1]}"]
        compared_with = earlier.label if earlier else None
        return Step(job.stage, action, job.key, reasons, compared_with, job.choices, job.needs)

    def _reasons(self, earlier: Artifact, job: Job) -> list[str]:
        reasons = reasons_against(earlier, job)
        merge = self._merge()
        if job.stage == "merge" and merge:
            reasons += changed_rows(self._run.store.checked(earlier), merge)
        elif merge and "merge" in self._run.results:
            # Nothing above names the files, since the merge was built after they had changed.
            old = [each for each in self._run.store.ancestors(earlier) if each.stage == "merge"]
            if old and changes(earlier.content, job.content):
                files = changes(old[0].content, merge.content)
                reasons += [change.about_content() for change in files]
        return reasons

    def _merge(self) -> Artifact | None:
        """The run's merge, if it is in the store or was rehearsed."""
        found = self._run.results.get("merge")
        return found.artifact if found else self._run.given.get("merge")

    def _step_without_key(self, stage: str, waits_for: Job) -> Step:
        earlier = self._earlier(stage)
        if earlier is None or not earlier.config:
            return Step(stage, "build", None, ["it has never been built here"])
        configs = typed_config(earlier.config), self._run.config
        own = [{name: c.keyed().get(name) for name in stage_named(stage).settings} for c in configs]
        reasons = [str(change) for change in changes(*own)]
        training = self._steps.get("train") if "train" in stage_named(stage).needs else None
        if training and training.action in ("build", "resume"):
            reasons.append("the model is new")
        if reasons:
            return Step(stage, "build", None, reasons, earlier.label)
        reason = f"only if what it reads from {waits_for.stage} comes out different"
        return Step(stage, "maybe", None, [reason], earlier.label)

    def _earlier(self, stage: str) -> Artifact | None:
        """What the last run with this name used, or else the stage's newest artifact."""
        key = self._run.store.names().get(self._run.config.name, {}).get(stage)
        if key and (named := self._run.store.peek(stage, key)):
            return named
        return next(reversed(self._run.store.artifacts(stage)), None)

    @cached_property
    def _is_worth_rehearsing(self) -> bool:
        earlier = self._earlier("merge")
        if self._exact or earlier is None:
            return self._exact
        if MergeMetrics.of(earlier).train.rows > MOST_ROWS_REHEARSED:
            return False
        scans = scan_corpus(self._run.config, self._run.config.corpus)[1]
        return sum(len(scan.facts) for scan in scans) <= MOST_ROWS_REHEARSED
