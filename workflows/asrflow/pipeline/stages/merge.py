"""The merge stage: sources in, three checked manifests out."""

from asrflow.base.errors import UserError
from asrflow.corpus.metrics import MergeMetrics, amount
from asrflow.corpus.summary import print_summary
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.run import Run
from asrflow.pipeline.sources import merge_job
from asrflow.store.artifact import Artifact, Job


def prepare(run: Run) -> Job:
    corpus = run.config.corpus
    if not corpus.train:
        raise UserError(
            "corpus.train is not set, and the demo never mixes with your dev or test data. Set "
            "corpus.train too, or score a trained model with `asrflow evaluate --from REF`."
        )
    return merge_job(run.config, corpus)


def _headline(merge: Artifact) -> str:
    splits = MergeMetrics.of(merge).splits.items()
    return "; ".join(f"{name} {amount(s.rows, s.hours)}" for name, s in splits if s.rows)


STAGE = Stage(
    name="merge",
    description="check the corpus and merge its sources",
    example="corpus.train=a.json,b.csv corpus.test=test.json text=en",
    prepare=prepare,
    headline=_headline,
    summarise=lambda merge: print_summary(MergeMetrics.of(merge), merge.path),
    settings=("corpus", "text"),
    is_quick=True,
    linked_from="manifests",
)
