"""The dev and test sets of a run that starts from a trained model."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.config.schema import Config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.io.buckets import Unreachable
from asrflow.io.rows import SPLITS
from asrflow.pipeline.sources import merge_job, with_manifests
from asrflow.store.artifact import Artifact, Job
from asrflow.store.store import Store

HELD_OUT = ("dev", "test")


def held_out_merge(
    config: Config, split: str, trained_with: Artifact | None
) -> Artifact | Job | None:
    """The merge to score on, or its job. `trained_with` is None for a model with no record here."""
    corpus = config.corpus
    if trained_with:
        return _for_trained_model(config, split, trained_with)
    if corpus.is_empty:
        return None
    if corpus.train:
        return merge_job(config, corpus)
    # The merge of the other split has an empty manifest for this one.
    named = split if getattr(corpus, split) else "dev" if corpus.dev else "test"
    return _job_for_one_split(config, named)


def _for_trained_model(config: Config, split: str, trained_with: Artifact) -> Artifact | Job:
    """The model's own merge while this split's sources are as they were; otherwise a new one.

    The training sources are never looked at, so they may have changed or gone.
    """
    sources = with_manifests(getattr(config.corpus, split), split, Store(config.root))[0]
    recorded = trained_with.settings["corpus"][split]
    as_recorded = [source.keyed() for source in sources] == recorded
    if not sources:
        if not as_recorded:
            raise UserError(f"corpus.{split} is empty. Give it a path, or leave it as recorded.")
        return trained_with
    if as_recorded and (gone := [source.path for source in sources if not source.path.exists()]):
        warn(
            f"{gone[0]} is gone, so {split} is used as it was merged for training. "
            f"If it has moved, give corpus.{split}=."
        )
        return trained_with
    try:
        job = _job_for_one_split(config, split)
    except Unreachable as error:
        if not as_recorded:
            raise
        warn(f"{split} is used as it was merged for training, since {error}")
        return trained_with
    is_read_alike = as_recorded and job.version == trained_with.stage_version
    if is_read_alike and job.content.items() <= trained_with.content.items():
        return trained_with
    return job


def _job_for_one_split(config: Config, split: str) -> Job:
    others: dict[str, list[object]] = {name: [] for name in SPLITS if name != split}
    return merge_job(config, config.corpus.model_copy(update=others))


def own_texts(merges: Iterable[Artifact]) -> dict[str, Any]:
    """By name, the `text` of each source of theirs that has its own."""
    found = ChainMap(*(MergeMetrics.of(merge).own_texts for merge in merges))
    return {name: own for name, own in found.items() if own}


def rows_left_out(merge: Artifact, split: str) -> int:
    return sum(sum(s.rejected.values()) for s in MergeMetrics.of(merge).sources_of(split))


def merge_inputs(merges: Mapping[str, Artifact]) -> dict[str, Artifact]:
    """As a job's inputs: the first under `merge`, and any other under `<split>_merge`."""
    if (first := next(iter(merges.values()), None)) is None:
        return {}
    others = {f"{split}_merge": other for split, other in merges.items() if other.key != first.key}
    return {"merge": first, **others}
