"""The tokenizer stage: from the merged training text to a folder that NeMo loads."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from asrflow.acoustic.model.info import frame_factor
from asrflow.base.console import say, warn
from asrflow.base.errors import UserError
from asrflow.base.files import cached_json, digest_file, digest_json
from asrflow.base.settings import Choice
from asrflow.config.auto import sized_model
from asrflow.config.recipe import CorpusFacts, choose_vocab_size
from asrflow.corpus.metrics import MergeMetrics, SplitMetrics
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.parents.vocabulary import inheritance, tokenizer_line
from asrflow.pipeline.refs import resolve_ref
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job
from asrflow.text.normalise import Normaliser
from asrflow.tokenizer import report
from asrflow.tokenizer.building import build_tokenizer
from asrflow.tokenizer.counting import TextInput, count_text
from asrflow.tokenizer.loading import load_tokenizer, tokenizer_files, write_tokenizer
from asrflow.tokenizer.measure import measure_fit
from asrflow.tokenizer.metrics import Fit, FromParent, TokenizerMetrics, TrainFit
from asrflow.tokenizer.request import TokenizerRequest, adapt_vocab_size, choose_coverage

VERSION = 1
# Only a tokenizer with further text has it. Building the others again would cost users their
# models, since two WordPiece builds from the same text can differ.
VERSION_WITH_DATA_FILE = 2


def prepare(run: Run) -> Job:
    settings = run.config.tokenizer
    if settings.dir:
        return _adopting_job(run, settings.dir)
    for path in settings.data_file:
        if not path.is_file():
            raise UserError(f"tokenizer.data_file: {path} is not a file. Correct the path.")
    if not (inherited := inheritance(run)):
        return _building_job(run)
    if inherited.files:
        keyed = {"tokenizer": {"from_parent": inherited.choice.value}}
        job = replace(_copying_job(run, inherited.files, run.parent.inputs), settings=keyed)
    else:
        job = _building_job(run)
    return replace(job, choices=[inherited.choice, *job.choices])


def _building_job(run: Run) -> Job:
    merge, settings = run.need("merge"), run.config.tokenizer
    digests = [digest_file(path) for path in settings.data_file]
    request, choices = _resolve(run, MergeMetrics.of(merge).train, digests)

    def build(folder: Path) -> TokenizerMetrics:
        _warn_of_unreachable_symbols(run)
        train = TextInput(merged_manifest(merge.path, "train"), is_manifest=True)
        build_tokenizer(request, [train, *_data_sources(run)], folder)
        return _judge(run, folder, request)

    keyed = {
        "tokenizer": {
            **settings.keyed(),
            "vocab_size": request.vocab_size,
            "character_coverage": request.character_coverage,
            "sample_seed": settings.sample_seed if settings.sample_size else None,
        }
    }
    if digests:
        keyed["text"] = run.config.text.keyed()
    content = {"training text": MergeMetrics.of(merge).train.text_digest}
    content |= {f"tokenizer.data_file {n}": digest for n, digest in enumerate(digests, 1)}
    version = VERSION_WITH_DATA_FILE if digests else VERSION
    return Job("tokenizer", version, keyed, content, build, {"merge": merge}, choices)


def _resolve(
    run: Run, train: SplitMetrics, digests: list[str]
) -> tuple[TokenizerRequest, list[Choice]]:
    settings = run.config.tokenizer
    spoken = set(train.alphabet)
    if settings.kind == "wpe" and settings.lower_case and any(map(str.isupper, spoken)):
        raise UserError(
            "tokenizer.lower_case=true: NeMo loads WordPiece cased, so the capitals in the "
            "training text would all be unknown. Set text.lower_case=true instead."
        )
    size, coverage = settings.vocab_size, settings.character_coverage
    alphabet = spoken
    if digests and "auto" in (size, coverage):
        alphabet = spoken | _data_file_alphabet(run, digests)
    choices = []
    if size == "auto":
        facts = CorpusFacts.of(train)
        subwords = choose_vocab_size(facts, _frame_factor(run, facts))
        choices.append(adapt_vocab_size(subwords, settings, len(alphabet), len(alphabet - spoken)))
        size = choices[-1].value
    if coverage == "auto":
        choices.append(choose_coverage(settings, len(alphabet)))
        coverage = choices[-1].value
    return TokenizerRequest(settings, int(size), float(coverage)), choices


def _frame_factor(run: Run, facts: CorpusFacts) -> float:
    if run.config.init_from:
        return frame_factor(run.parent.info.network)
    return float(sized_model(run.config, facts)[0].encoder.subsampling_factor)


def _warn_of_unreachable_symbols(run: Run) -> None:
    for symbol in run.config.tokenizer.user_defined_symbols:
        if (normalised := Normaliser(run.config.text)(symbol)) != symbol:
            warn(
                f"normalisation turns the symbol {symbol} into {normalised!r}, so no transcript "
                "holds it. Spell it in lower case, and list its marks in text.keep_characters."
            )


def _data_sources(run: Run) -> list[TextInput]:
    paths = run.config.tokenizer.data_file
    return [TextInput(path, False, Normaliser(run.config.text)) for path in paths]


def _data_file_alphabet(run: Run, digests: list[str]) -> set[str]:
    name = digest_json([VERSION_WITH_DATA_FILE, digests, run.config.text.keyed()])

    def count() -> list[str]:
        counts = count_text(_data_sources(run), run.config.tokenizer.workers, characters_only=True)
        return sorted(counts.words)

    return set(cached_json(run.cache_dir / "tokenizer" / f"alphabet-{name}.json", count))


def _adopting_job(run: Run, ref: Path) -> Job:
    found = resolve_ref(run.store, str(ref), "tokenizer", "tokenizer.dir=")
    source = found if isinstance(found, Path) else ref if ref.is_file() else found.path
    inputs = {} if isinstance(found, Path) else {"tokenizer.dir": found}
    job, settings = _copying_job(run, tokenizer_files(source), inputs), run.config.tokenizer

    def build(folder: Path) -> Any:
        if settings.vocab_size != "auto" or settings.data_file:
            warn(f"{source} is adopted as it is; the other tokenizer settings do not apply.")
        return job.build(folder)

    return replace(job, build=build)


def _copying_job(run: Run, files: dict[str, bytes], inputs: Mapping[str, Artifact]) -> Job:
    def build(folder: Path) -> TokenizerMetrics:
        write_tokenizer(files, folder)
        return _judge(run, folder, None)

    merge = run.need("merge")
    content = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    content["training text"] = MergeMetrics.of(merge).train.text_digest
    return Job("tokenizer", VERSION, {}, content, build, {"merge": merge, **inputs})


def _judge(run: Run, folder: Path, request: TokenizerRequest | None) -> TokenizerMetrics:
    """Measure the new tokenizer, hold it to its promise, and write the report beside it."""
    tokenizer = load_tokenizer(folder)
    asked = request.vocab_size if request else None
    metrics = TokenizerMetrics(tokenizer.kind, len(tokenizer.pieces), asked, **_fits(run, folder))
    if metrics.train.changed_rows:
        loss = report.describe_loss(metrics.train)
        if request and request.lossless:
            raise UserError(
                f"{loss}\nSentencePiece cannot carry its own marks ▁ and ▅, or a control symbol "
                "of one character. Take them out of the transcripts."
            )
        warn(loss)
    (folder / report.REPORT_FILE).write_text(report.format_report(metrics), encoding="utf-8")
    return metrics


def _fits(run: Run, folder: Path, built: Artifact | None = None) -> dict[str, Any]:
    """By split. What a tokenizer that is `built` was not measured on is cached."""
    merge, workers = run.need("merge"), run.config.tokenizer.workers
    known = TokenizerMetrics.of(built).fits if built else {}

    def fit(split: str, digest: str) -> Fit:
        def measure() -> Any:
            manifest = merged_manifest(merge.path, split)
            return msgspec.to_builtins(measure_fit(folder, manifest, digest, workers))

        if split in known and known[split].digest == digest:
            return known[split]
        cached = built and run.cache_dir / "tokenizer" / f"{built.key}-{split}-{digest}.json"
        values = cached_json(cached, measure) if cached else measure()
        return msgspec.convert(values, TrainFit if split == "train" else Fit)

    splits = MergeMetrics.of(merge).splits
    return {name: fit(name, split.digest) if split.rows else None for name, split in splits.items()}


def _refresh(run: Run, artifact: Artifact) -> Artifact:
    """The artifact, with its metrics brought up to this run's corpus.

    Only the training text is in the key, so the sets that were measured when the tokenizer was
    built may since have been replaced. The folder keeps the report as built.
    """
    metrics = TokenizerMetrics.of(artifact)
    if inherited := inheritance(run):
        metrics.from_parent = FromParent(inherited.choice.value, inherited.choice.reason)
    fits = _fits(run, artifact.path, artifact)
    return artifact.with_metrics(msgspec.structs.replace(metrics, **fits))


def _summarise(tokenizer: Artifact) -> None:
    say(report.format_report(metrics := TokenizerMetrics.of(tokenizer)))
    if metrics.from_parent:
        say(tokenizer_line(metrics.from_parent.choice, metrics.from_parent.reason))


def _headline(tokenizer: Artifact) -> str:
    metrics = TokenizerMetrics.of(tokenizer)
    return f"{metrics.kind}, {metrics.vocab_size:,} pieces"


def _compare(artifacts: Sequence[Artifact]) -> None:
    """One table of a sweep's tokenizers, each named by its key and the settings that vary."""
    settings = [artifact.settings.get("tokenizer", {}) for artifact in artifacts]
    settings = [{} if "from_parent" in options else options for options in settings]
    varying = [
        name
        for name in dict.fromkeys(name for options in settings for name in options)
        if name not in ("kind", "vocab_size")
        and len({str(options[name]) for options in settings if options}) > 1
    ]
    labels = [
        " ".join([artifact.key[:8], *(f"{name}={options[name]}" for name in varying if options)])
        for artifact, options in zip(artifacts, settings, strict=True)
    ]
    say(report.format_comparison(labels, [*map(TokenizerMetrics.of, artifacts)]) + "\n")


STAGE = Stage(
    name="tokenizer",
    description="merge, then build the tokenizer",
    example="corpus.train=train.json tokenizer=spe_unigram tokenizer.vocab_size=256",
    prepare=prepare,
    headline=_headline,
    summarise=_summarise,
    needs=("merge",),
    settings=("tokenizer",),
    file_settings=("tokenizer.dir", "tokenizer.data_file"),
    is_quick=True,
    linked_from="tokenizers",
    refresh=_refresh,
    compare=_compare,
)
