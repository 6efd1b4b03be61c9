"""A fine-tuned model's parent, run over the rows that the model itself is scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from asrflow.acoustic.decoding.recogniser import Options, Recogniser, audio_progress
from asrflow.acoustic.families import open_recogniser
from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.config.schema import Config
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.io.rows import Row
from asrflow.pipeline.decoding.models import devices_of
from asrflow.pipeline.parents.parent import parent_file
from asrflow.pipeline.run import Run
from asrflow.pipeline.sources import merge_job
from asrflow.store.artifact import Artifact, Metrics
from asrflow.text.normalise import Normaliser

PARENT = "parent"
DOMAIN_MERGE = f"{PARENT_DOMAIN}_merge"


def domain_merge(run: Run) -> Artifact | None:
    """A merge whose test set is `parent_domain.test`."""
    sources = run.config.parent_domain.test
    if DOMAIN_MERGE in run.given or not sources:
        return run.given.get(DOMAIN_MERGE)
    if gone := [source.path for source in sources if not source.path.exists()]:
        raise UserError(
            f"parent_domain.test: {gone[0]} does not exist. Correct the path, or do without the "
            "set: parent_domain.test=[]."
        )
    corpus = run.config.corpus.model_copy(update={"train": [], "dev": [], "test": sources})
    return run.obtain(merge_job(run.config, corpus))[0]


def describe_parent(train: Artifact) -> Metrics:
    """Which model it was, and what the training took over from it."""
    recorded = train.inputs.get("init_from")
    described = {"model": recorded.label if recorded else train.config["init_from"]}
    for choice in train.choices:
        if choice.key == "tokenizer.from_parent":
            described |= {"tokenizer": choice.value, "tokenizer_reason": choice.reason}
        if choice.key == "continue_from":
            described["continued"] = choice.reason
    return described


@dataclass(frozen=True)
class ScoredParent:
    path: Path
    info: ModelInfo

    @classmethod
    def find(cls, run: Run, train: Artifact, evaluation_key: str) -> Self | None:
        if path := parent_file(run.store, train):
            return cls(path, ModelInfo.of_file(path))
        if run.builds and not run.store.peek("evaluate", evaluation_key):
            warn(
                f"the parent, {describe_parent(train)['model']}, is gone or has changed, so it is "
                "not scored. Put it back, or set score_parent=false."
            )
        return None

    @property
    def kind(self) -> str | None:
        return "hybrid" if self.info.is_hybrid else self.info.decoder

    def transcribe(self, rows: Mapping[str, Sequence[Row]], config: Config) -> dict[str, list[str]]:
        """By set, written as the references are."""
        options = Options(config.decoding.batch_seconds, config.decoding.chunking)
        model = open_recogniser(self.path, devices_of(config)[:1], options)
        normalise, what = Normaliser(config.text), "transcribing {} with the parent"
        return {
            name: [*map(normalise, greedy_texts(model, each, what.format(name)))]
            for name, each in rows.items()
        }


def greedy_texts(model: Recogniser, rows: Sequence[Row], what: str) -> list[str]:
    """With no LM, so that two models are compared and nothing else."""
    with audio_progress(what, sum(row.duration for row in rows)) as advance:
        return model.transcribe_rows(rows, advance)[0]
