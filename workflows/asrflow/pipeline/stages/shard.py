"""The shard stage: the training audio in a few large files."""

from pathlib import Path

from asrflow.base.console import say, say_table
from asrflow.corpus.metrics import MergeMetrics, ShardMetrics
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job

VERSION = 1


def prepare(run: Run) -> Job:
    merge, settings = run.need("merge"), run.config.shard
    train = MergeMetrics.of(merge).train

    def build(folder: Path) -> ShardMetrics:
        from asrflow.corpus.shards import write_shards

        manifest, workers = merged_manifest(merge.path, "train"), run.config.corpus.worker_count
        url = settings.url and f"{settings.url}/{job.key}"
        seconds = train.hours * 3600
        return write_shards(manifest, seconds, folder, settings.rows_per_shard, workers, url)

    content = {"train rows": train.digest}
    job = Job("shard", VERSION, {"shard": settings.keyed()}, content, build, {"merge": merge})
    return job


def summarise(artifact: Artifact) -> None:
    made = ShardMetrics.of(artifact)
    row = f"{made.shards:,}", f"{made.rows:,}", f"{made.hours:,.2f}", f"{made.bytes / 1e6:,.1f} MB"
    say_table(("shards", "rows", "hours", "size"), [row])
    say(f"For stock NeMo, {artifact.path / 'metadata.yaml'} has the train_ds settings.")


STAGE = Stage(
    name="shard",
    description="write the training audio as tar shards",
    example="corpus.train=train.json shard.rows_per_shard=5000",
    prepare=prepare,
    headline=lambda shard: f"{ShardMetrics.of(shard).shards:,} shards",
    summarise=summarise,
    needs=("merge",),
    settings=("shard",),
)
