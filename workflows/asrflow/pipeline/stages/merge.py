"""The merge stage: sources in, three checked manifests out."""

from pathlib import Path
from typing import TYPE_CHECKING

from asrflow.base.bundle import DEMO_DIR
from asrflow.base.errors import UserError
from asrflow.base.parallel import usable_cores
from asrflow.corpus.audio.converted import LISTING_NAME, restore_missing
from asrflow.corpus.scan import Scan, made_audio, scan_sources
from asrflow.corpus.settings import CorpusSettings, Source
from asrflow.corpus.summary import print_summary, warn_of_surprises
from asrflow.store.artifact import Artifact, Job, Metrics

if TYPE_CHECKING:
    from asrflow.pipeline.run import Run

VERSION = 1


def prepare(run: "Run") -> Job:
    corpus = run.config.corpus
    if not corpus.train and not corpus.is_demo:
        raise UserError(
            "corpus.train is not set, and the demo never mixes with your dev or test data. Set "
            "corpus.train too, or score a trained model with `asrflow evaluate --from REF`."
        )
    return job_for(run, corpus)


def job_for(run: "Run", corpus: CorpusSettings) -> Job:
    """The merge of these sources under the run's text settings. `corpus.train` may be empty."""
    if corpus.is_demo:
        corpus = _with_demo(corpus)
    workers = worker_count(corpus)
    scans = scan_sources(corpus, run.config.text.language, run.cache_dir, workers)
    converts = not (run.config.shard.enabled and corpus.train)
    converted_audio = run.store.folder / "converted"

    def build(folder: Path) -> Metrics:
        from asrflow.corpus.merge import MergePlan, merge

        plan = MergePlan(
            scans,
            corpus,
            run.config.text,
            converts,
            converted_audio,
            temporary_audio=made_audio(run.cache_dir),
            failure_copy=run.store.folder / "failed" / "rejected.jsonl",
            workers=workers,
        )
        metrics = merge(plan, folder)
        warn_of_surprises(metrics, folder.with_name(job.key))
        return metrics

    settings = {"corpus": corpus.keyed(), "text": run.config.text.keyed()}
    job = Job(
        "merge",
        VERSION,
        settings | {"shard": {"enabled": not converts}},
        _content(scans),
        build,
    )
    if (built := run.store.folder / "merge" / job.key / LISTING_NAME).exists():
        restore_missing(built, converted_audio, workers)
    return job


def summarise(artifact: Artifact) -> None:
    print_summary(artifact.metrics, artifact.path)


def worker_count(corpus: CorpusSettings) -> int:
    return usable_cores() if corpus.workers == "auto" else corpus.workers


def _content(scans: list[Scan]) -> dict[str, str]:
    content: dict[str, str] = {}
    for scan in scans:
        label = f"{scan.layout.location} ({scan.split})"
        content[f"{label} as {scan.name}" if label in content else label] = scan.digest
    return content


def _with_demo(corpus: CorpusSettings) -> CorpusSettings:
    patterns = {"train": "train_*.json", "dev": "dev.json", "test": "test.json"}
    demo = {
        split: [Source.model_validate(path) for path in sorted(DEMO_DIR.glob(pattern))]
        for split, pattern in patterns.items()
    }
    if not all(demo.values()):
        raise UserError(f"the demo is missing from {DEMO_DIR}. Restore it, or set corpus.train.")
    return corpus.model_copy(update=demo)
