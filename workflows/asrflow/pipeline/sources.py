"""A corpus's sources, with the artifacts that they name, and the job that merges them."""

import re
from collections.abc import Sequence
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.base.files import is_writable
from asrflow.config.schema import Config
from asrflow.corpus.audio.converted import LISTING_NAME, ConvertedAudio
from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.scan import Scan, made_audio, scan_sources
from asrflow.corpus.settings import PARENT_DOMAIN, CorpusSettings, Source, is_of_parent_domain
from asrflow.corpus.summary import warn_of_surprises
from asrflow.data_engine.manifests import ROWS_FILE
from asrflow.data_engine.ties import refuse_changed_source
from asrflow.io.rows import SPLITS, merged_manifest
from asrflow.pipeline.parents.parent import fixed_ref
from asrflow.pipeline.refs import lasting_ref, resolve_ref
from asrflow.store.artifact import Artifact, Job
from asrflow.store.store import Store

VERSION = 3
_LABEL = re.compile(r"\w+/[0-9a-f]{16}")


def merge_job(config: Config, corpus: CorpusSettings) -> Job:
    """The merge of these sources under the config's text settings. `corpus.train` may be empty."""
    (corpus, scans, inputs), workers = scan_corpus(config, corpus), corpus.worker_count
    store = Store(config.root)
    converts = not (config.shard.enabled and corpus.train)

    def converted_audio(artifacts: Path) -> ConvertedAudio:
        return ConvertedAudio(artifacts / "converted", config.cache_dir, workers)

    def build(folder: Path) -> MergeMetrics:
        from asrflow.corpus.merge import MergePlan, merge

        # A plan rehearses the merge in a store of its own, even if the workspace is read-only.
        artifacts = store.folder if is_writable(store.folder / "merge") else folder.parents[1]
        plan = MergePlan(
            scans,
            corpus,
            config.text,
            converts,
            converted_audio(artifacts),
            temporary_audio=made_audio(config.cache_dir),
            failure_copy=artifacts / "failed" / "rejected.jsonl",
        )
        metrics = merge(plan, folder)
        warn_of_surprises(metrics, folder.with_name(job.key))
        return metrics

    settings = {"corpus": corpus.keyed(), "text": config.text.keyed()}
    job = Job(
        "merge",
        VERSION,
        settings | {"shard": {"enabled": not converts}},
        _content(scans),
        build,
        inputs,
    )
    if (built := store.folder / "merge" / job.key / LISTING_NAME).exists():
        converted_audio(store.folder).restore(built)
    return job


def scan_corpus(
    config: Config, corpus: CorpusSettings
) -> tuple[CorpusSettings, list[Scan], dict[str, Artifact]]:
    """The corpus with a path for each REF, its sources as they are now, and those artifacts."""
    inputs: dict[str, Artifact] = {}
    corpus = _with_mixed_in(corpus, config.parent_domain.train)
    for split in SPLITS:
        sources, artifacts = with_manifests(getattr(corpus, split), split, Store(config.root))
        corpus, inputs = corpus.model_copy(update={split: sources}), inputs | artifacts
    scans = scan_sources(corpus, config.text.language, config.cache_dir, corpus.worker_count)
    for scan in scans:
        refuse_changed_source(scan, config.cache_dir)
    return corpus, scans, inputs


def _with_mixed_in(corpus: CorpusSettings, sources: Sequence[Source]) -> CorpusSettings:
    """A merge for scoring has no use for them, and a merge's own record has them already."""
    if not corpus.train or any(is_of_parent_domain(source.name) for source in corpus.train):
        return corpus
    named = [
        source.model_copy(update={"name": f"{PARENT_DOMAIN}/{source.name or number}"})
        for number, source in enumerate(sources, 1)
    ]
    return corpus.model_copy(update={"train": [*corpus.train, *named]})


def with_lasting_refs(config: Config, store: Store) -> Config:
    """Each `{ref:REF}` as `stage/key`, so that its record never depends on where a name points."""

    def lasting(source: Source) -> Source:
        if source.ref is None or _LABEL.fullmatch(source.ref):
            return source
        return source.model_copy(update={"ref": lasting_ref(find_rows(store, source.ref))})

    for name, splits in (("corpus", SPLITS), (PARENT_DOMAIN, ("train", "test"))):
        section = getattr(config, name)
        sources = {split: [*map(lasting, getattr(section, split))] for split in splits}
        config = config.model_copy(update={name: section.model_copy(update=sources)})
    if rival := config.require.as_good_as:
        # A name, or `latest`, moves on to the new model before the two are compared.
        require = config.require.model_copy(update={"as_good_as": fixed_ref(store, rival)})
        config = config.model_copy(update={"require": require})
    return config


def with_manifests(
    sources: Sequence[Source], split: str, store: Store
) -> tuple[list[Source], dict[str, Artifact]]:
    """The sources with a path for each REF, and those artifacts under labels for a job's inputs."""
    with_paths, inputs = [], {}
    for number, source in enumerate(sources, 1):
        if source.ref is not None:
            found = path = find_rows(store, source.ref)
            if isinstance(found, Artifact):
                inputs[f"corpus.{split} {number}"] = found
                path = manifest_of(found, split)
            source = source.model_copy(update={"path": path})
        with_paths.append(source)
    return with_paths, inputs


def find_rows(store: Store, ref: str) -> Artifact | Path:
    """A name stands for the newest of its artifacts that holds rows."""
    named = (store.peek(stage, key) for stage, key in store.names().get(ref, {}).items())
    newest = max(filter(_holds_rows, filter(None, named)), key=lambda a: a.created, default=None)
    found = resolve_ref(store, newest.label if newest else ref, None, "the source ref:")
    if isinstance(found, Artifact) and not _holds_rows(found):
        raise UserError(
            f"the source ref:{ref} is {found.label}, which holds no rows. Name a merge, as in "
            f"merge/latest, or an artifact that has a {ROWS_FILE}."
        )
    return found


def _holds_rows(artifact: Artifact) -> bool:
    return artifact.stage == "merge" or ROWS_FILE in artifact.files


def manifest_of(artifact: Artifact, split: str) -> Path:
    is_merge = artifact.stage == "merge"
    return merged_manifest(artifact.path, split) if is_merge else artifact.path / ROWS_FILE


def _content(scans: list[Scan]) -> dict[str, str]:
    content: dict[str, str] = {}
    for scan in scans:
        label = f"{scan.layout.location} ({scan.split})"
        content[f"{label} as {scan.name}" if label in content else label] = scan.digest
    return content
