"""What a run would reuse and what it would build, found out without adding to the store.

A key depends on the content of the stage before it, which is unknown until that is built. So the
merge and the tokenizer of a small corpus are rehearsed in a scratch folder; for a large one, the
plan says `maybe` where their result decides.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from asrflow.acoustic.training.run_folder import RunFolder, runs_folder
from asrflow.base.settings import Choice
from asrflow.config.recorded import recorded_values
from asrflow.config.schema import Config, typed_config
from asrflow.corpus.scan import scan_sources
from asrflow.lineage.reasons import changed_rows, reasons_against
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages import STAGES, stage_module
from asrflow.pipeline.stages.merge import worker_count
from asrflow.store.artifact import Artifact, Job
from asrflow.store.changes import changes
from asrflow.store.store import Store

MOST_ROWS_REHEARSED = 10_000
_REHEARSED = ("merge", "tokenizer")
_READ_THE_MODEL = ("evaluate", "export")
# What can be compared while a stage's inputs are still unknown.
_SECTIONS = {
    "shard": ("shard",),
    "tokenizer": ("tokenizer",),
    "train": ("seed", "model", "trainer", "batch", "augment", "checkpoint"),
    "lm": ("lm",),
    "evaluate": ("decoding",),
    "export": ("export",),
}


@dataclass(frozen=True)
class Step:
    stage: str
    action: Literal["reuse", "build", "resume", "maybe"]
    key: str | None
    """None while it depends on a stage that is not built."""
    reasons: list[str] = field(default_factory=list)
    compared_with: str | None = None
    choices: Sequence[Choice] = ()


def make_plan(config: Config, targets: Sequence[str], exact: bool = False) -> list[Step]:
    with tempfile.TemporaryDirectory(prefix="asrflow-plan-") as scratch:
        planner = _Planner(config, Store(Path(scratch)), exact)
        return [planner.step(stage) for stage in _stages_towards(targets, config)]


def _stages_towards(targets: Sequence[str], config: Config) -> list[str]:
    wanted = {"merge", *targets}
    if "train" in wanted:
        wanted |= {"tokenizer", "shard"} if config.shard.enabled else {"tokenizer"}
    if "evaluate" in wanted and config.decoding.uses_lm:
        wanted.add("lm")
    return [stage for stage in STAGES if stage in wanted]


class _Unknown(Exception):
    """A stage asked for an input that is neither built nor rehearsed."""


class _Planner(Run):
    def __init__(self, config: Config, scratch: Store, exact: bool) -> None:
        super().__init__(config)
        self.only_looking = True
        self._scratch, self._exact = scratch, exact
        self._rehearses = False
        self._known: dict[str, Artifact] = {}
        self._steps: dict[str, Step] = {}

    def need(self, stage: str) -> Artifact:
        if stage not in self._known:
            raise _Unknown(stage)
        return self._known[stage]

    def step(self, stage: str) -> Step:
        try:
            job = stage_module(stage).prepare(self)
        except _Unknown as unknown:
            self._steps[stage] = self._step_without_key(stage, waits_for=str(unknown))
        else:
            self._steps[stage] = self._step_for(job)
        return self._steps[stage]

    def _step_for(self, job: Job) -> Step:
        if job.stage == "merge":
            self._rehearses = self._exact or self._is_worth_rehearsing()
        if found := self.store.find(job.stage, job.key):
            self._known[job.stage] = found
            return Step(job.stage, "reuse", job.key)
        if job.stage in _REHEARSED and self._rehearses:
            self._known[job.stage] = self._scratch.obtain(job, {})[0]
        elif job.stage == "shard":
            # Shards do not enter the key of training.
            self._known["shard"] = Artifact(Path(), {"stage": "shard", "key": job.key})
        earlier = self._earlier(job.stage)
        reasons = self._reasons(earlier, job) if earlier else ["it has never been built here"]
        action: Literal["build", "resume"] = "build"
        if checkpoints := RunFolder(runs_folder(self.config.root) / job.key).checkpoints():
            action, reasons = "resume", [f"unfinished; it goes on from {checkpoints[-1]}"]
        compared_with = earlier.label if earlier else None
        return Step(job.stage, action, job.key, reasons, compared_with, job.choices)

    def _reasons(self, earlier: Artifact, job: Job) -> list[str]:
        reasons = reasons_against(earlier, job)
        merge = self._known.get("merge")
        if job.stage == "merge" and merge:
            reasons += changed_rows(self.store.checked(earlier), merge)
        elif merge and self._steps["merge"].action == "reuse":
            # Nothing above names the files, since the merge was built after they had changed.
            old = [each for each in self.store.ancestors(earlier) if each.stage == "merge"]
            if old and changes(earlier.record["content"], job.content):
                files = changes(old[0].record["content"], merge.record["content"])
                reasons += [change.about_content() for change in files]
        return reasons

    def _step_without_key(self, stage: str, waits_for: str) -> Step:
        earlier = self._earlier(stage)
        if earlier is None:
            return Step(stage, "build", None, ["it has never been built here"])
        before, now = typed_config(recorded_values(earlier)).keyed(), self.config.keyed()
        own = [{name: config[name] for name in _SECTIONS[stage]} for config in (before, now)]
        reasons = [str(change) for change in changes(*own)]
        if stage in _READ_THE_MODEL and self._steps["train"].action in ("build", "resume"):
            reasons.append("the model is new")
        if reasons:
            return Step(stage, "build", None, reasons, earlier.label)
        reason = f"only if what it reads from {waits_for} comes out different"
        return Step(stage, "maybe", None, [reason], earlier.label)

    def _earlier(self, stage: str) -> Artifact | None:
        """What the last run with this name used, or else the stage's newest artifact."""
        key = self.store.names().get(self.config.name, {}).get(stage)
        if key and (named := self.store.peek(stage, key)):
            return named
        return next(reversed(self.store.artifacts(stage)), None)

    def _is_worth_rehearsing(self) -> bool:
        earlier, corpus = self._earlier("merge"), self.config.corpus
        if earlier is None or earlier.metrics["train"]["rows"] > MOST_ROWS_REHEARSED:
            return False
        scans = scan_sources(
            corpus, self.config.text.language, self.cache_dir, worker_count(corpus)
        )
        return sum(len(scan.facts) for scan in scans) <= MOST_ROWS_REHEARSED
