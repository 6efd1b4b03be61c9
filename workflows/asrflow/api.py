"""asrflow from Python: the same stages, overrides and store as the command line.

from asrflow.api import Workspace

workspace = Workspace("experiments")
results = workspace.train("corpus.train=data/train.json", "trainer.max_steps=2000")
results["evaluate"].metrics["dev"]["wer"]
"""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrflow.base.errors import AsrflowError, RequirementError, UserError
from asrflow.base.settings import absolute
from asrflow.config.compose import compose_config
from asrflow.config.overrides import files_and_overrides, quoted
from asrflow.config.scaffold import init_workspace
from asrflow.config.schema import Config
from asrflow.doctor import doctor
from asrflow.export.riva.tools import obtain_riva_tools
from asrflow.lineage.diff import differences
from asrflow.lineage.gc import collect_garbage
from asrflow.lineage.plan import Step, make_plan
from asrflow.lineage.reproduce import reproduce
from asrflow.lineage.tree import shown
from asrflow.lineage.verify import verify_store
from asrflow.pipeline.requirements import unmet_requirements
from asrflow.pipeline.run import Run
from asrflow.pipeline.text_preview import preview_text
from asrflow.pipeline.transcribe import transcribe
from asrflow.pipeline.unfinished import snapshot
from asrflow.pipeline.work import WHOLE_RUN, Work, run_to_transcribe
from asrflow.scoring.files import score_files
from asrflow.slurm.requeue import complete_here, resume_here
from asrflow.slurm.status import run_statuses
from asrflow.slurm.submit import submit_one
from asrflow.store.artifact import Artifact
from asrflow.store.refs import LATEST, resolve
from asrflow.store.store import Store
from asrflow.sweep.run import run_sweep

__all__ = [
    "Artifact",
    "AsrflowError",
    "Config",
    "RequirementError",
    "Step",
    "UserError",
    "Workspace",
]

Results = dict[str, Artifact]
Json = dict[str, Any]
PathLike = str | os.PathLike[str]
Ref = PathLike | Artifact


class Workspace:
    """A method for each command, with overrides as typed in a shell.

    Those that run stages return artifacts by stage, and the others what `--json` prints.
    """

    def __init__(self, root: PathLike = ".", config_dir: PathLike | None = None) -> None:
        self.root = absolute(root)
        self._config_dir, self._store = _path(config_dir), Store(self.root)

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    def stage(
        self, name: str, *overrides: str, model: Ref = LATEST, force: bool = False
    ) -> Results:
        """`asrflow NAME`, for any stage. `model` is `--from`, for those that take it."""
        work = Work.of(name, self._words(overrides), _ref(model), force)
        return _results(complete_here(work, self._config_dir))

    def merge(self, *overrides: str) -> Results:
        return self.stage("merge", *overrides)

    def shard(self, *overrides: str) -> Results:
        return self.stage("shard", *overrides)

    def tokenizer(self, *overrides: str) -> Results:
        return self.stage("tokenizer", *overrides)

    def targets(self, *overrides: str) -> Results:
        return self.stage("targets", *overrides)

    def train(self, *overrides: str) -> Results:
        """Merge, tokenizer, train and evaluate."""
        return self.stage("train", *overrides)

    def run(self, *overrides: str) -> Results:
        """Every stage, through export."""
        return self.stage(WHOLE_RUN, *overrides)

    def lm(self, *overrides: str, model: Ref = LATEST) -> Results:
        return self.stage("lm", *overrides, model=model)

    def evaluate(self, *overrides: str, model: Ref = LATEST) -> Results:
        """Score a trained model: a REF, a `.nemo` file or an artifact. Never starts training."""
        return self.stage("evaluate", *overrides, model=model)

    def export(self, *overrides: str, model: Ref = LATEST) -> Results:
        return self.stage("export", *overrides, model=model)

    def align(self, *words: PathLike, model: Ref = LATEST) -> Results:
        """`words` are recordings, folders and manifests, with any overrides among them."""
        return self.stage("align", *map(_ref, words), model=model)

    def label(self, *words: PathLike, model: Ref = LATEST) -> Results:
        return self.stage("label", *map(_ref, words), model=model)

    def audit(self, *words: Ref, model: Ref = LATEST) -> Results:
        return self.stage("audit", *map(_ref, words), model=model)

    def resume(self, *overrides: str, run: str = LATEST) -> Results:
        """Finish the unfinished run with this key or name."""
        return _results(resume_here(self.config(*overrides), run, overrides))

    def transcribe(
        self,
        *words: PathLike,
        model: Ref = LATEST,
        srt: PathLike | None = None,
        manifest: PathLike | None = None,
        force: bool = False,
        written_form: bool = False,
        language: str | None = None,
    ) -> Json:
        """`words` are audio files, folders and manifests, with any overrides among them."""
        paths, overrides = files_and_overrides(words)
        run = run_to_transcribe(self.config(*overrides), overrides, _ref(model))
        return transcribe(
            run,
            paths,
            srt=_path(srt),
            manifest=_path(manifest),
            force=force,
            written_form=written_form,
            language=language,
        ).as_json()

    def score(self, *words: PathLike, format: str | None = None, normalise: bool = False) -> Json:
        """`words` are the reference, one or two hypothesis files, and any `text.*` overrides."""
        paths, overrides = files_and_overrides(words)
        text = self.config(*overrides).text
        return score_files(paths, text, format, normalise)

    def text(self, *words: PathLike, top: int = 20) -> Json:
        """What normalisation does to these files, or else to the configured corpus."""
        paths, overrides = files_and_overrides(words)
        return preview_text(self.config(*overrides), paths, top).as_json()

    def sweep(self, *overrides: str) -> list[Json]:
        """`asrflow train -m`: the leaderboard's rows, best first."""
        return run_sweep(Work.of("train", self._words(overrides)), self._config_dir).rows()

    def submit(
        self, *overrides: str, export: bool = False, command: str = "train", model: Ref = LATEST
    ) -> Json:
        work = Work.of(WHOLE_RUN if export else command, self._words(overrides), _ref(model))
        return submit_one(work, self._config_dir)

    def plan(
        self, *overrides: str, exact: bool = False, command: str = "train", model: Ref = LATEST
    ) -> list[Step]:
        """What the command would reuse or build, and why."""
        work = Work.of(command, self._words(overrides), _ref(model))
        return make_plan(work, compose_config(work.overrides, self._config_dir), exact)

    def config(self, *overrides: str) -> Config:
        return compose_config(self._words(overrides), self._config_dir)

    def get(self, ref: Ref = LATEST) -> Artifact:
        """The artifact that a REF stands for, checked for damage."""
        return resolve(self._store, _ref(ref))

    def artifacts(self, stage: str = "*") -> list[Artifact]:
        """`asrflow list`, oldest first."""
        return self._store.artifacts(stage)

    def show(self, ref: Ref = LATEST) -> Json:
        return shown(self._store, self.get(ref))

    def diff(self, first: Ref, second: Ref) -> Json:
        return differences(self._store, _ref(first), _ref(second)).as_json()

    def reproduce(self, ref: Ref = LATEST, scratch: PathLike | None = None) -> Json:
        return reproduce(self._store, self.get(ref), _path(scratch)).as_json()

    def verify(self, *refs: Ref) -> Json:
        return asdict(verify_store(self._store, [*map(_ref, refs)]))

    def gc(self, delete: bool = False, forget: Sequence[str] = (), unnamed: bool = False) -> Json:
        return collect_garbage(self._store, delete, forget, unnamed).as_json()

    def status(self) -> Json:
        return {"runs": [*map(asdict, run_statuses(self.root))]}

    def snapshot(self, run: PathLike = LATEST, output: PathLike | None = None) -> Json:
        return snapshot(self.root, os.fspath(run), _path(output))

    def report(
        self, ref: Ref | None = None, output: PathLike | None = None, force: bool = False
    ) -> Json:
        from asrflow.lineage.report import write_report  # matplotlib would double the import

        return write_report(self._store, None if ref is None else _ref(ref), _path(output), force)

    def init(self) -> Json:
        return init_workspace(self.root)

    def doctor(self) -> Json:
        return doctor(self.root)

    def riva_tools(self, python: str | None = None, reinstall: bool = False) -> Json:
        return obtain_riva_tools(python, reinstall)

    def _words(self, overrides: Sequence[str]) -> list[str]:
        return [*overrides, f"root={quoted(str(self.root))}"]


def _ref(ref: Ref) -> str:
    return ref.label if isinstance(ref, Artifact) else os.fspath(ref)


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else absolute(path)


def _results(run: Run) -> Results:
    results = {stage: result.artifact for stage, result in run.results.items()}
    if unmet := unmet_requirements(run):
        raise RequirementError(unmet, results)
    return results
