"""The tokenizer stage: from the merged training text to a folder that NeMo loads."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrflow.acoustic.model.info import frame_factor
from asrflow.base.console import say, warn
from asrflow.base.errors import UserError
from asrflow.base.files import cached_json, digest_file, digest_json
from asrflow.base.settings import Choice
from asrflow.config.auto import sized_model
from asrflow.config.recipe import CorpusFacts, choose_vocab_size
from asrflow.corpus.metrics import MergeMetrics, SplitMetrics
from asrflow.io.rows import SPLITS, merged_manifest
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.parents.vocabulary import Inheritance, tokenizer_line
from asrflow.pipeline.refs import resolve_ref
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job, Metrics
from asrflow.tokenizer import report
from asrflow.tokenizer.choosing import adapt_vocab_size, choose_coverage
from asrflow.tokenizer.loading import load_tokenizer, tokenizer_files, write_tokenizer
from asrflow.tokenizer.request import TokenizerRequest

if TYPE_CHECKING:
    from asrflow.tokenizer.blocks import TextInput

VERSION = 1
# Only a tokenizer with further text has it. Building the others again would cost users their
# models, since two WordPiece builds from the same text can differ.
VERSION_WITH_DATA_FILE = 2


def prepare(run: Run) -> Job:
    settings = run.config.tokenizer
    for path in () if settings.dir else settings.data_file:
        if not path.is_file():
            raise UserError(f"tokenizer.data_file: {path} is not a file. Correct the path.")
    if settings.dir:
        return _adopting_job(run, settings.dir)
    inherited = run.inheritance
    if inherited and inherited.files:
        return _inheriting_job(run, inherited)
    job = _building_job(run)
    return replace(job, choices=[inherited.choice, *job.choices]) if inherited else job


def _building_job(run: Run) -> Job:
    merge, settings = run.need("merge"), run.config.tokenizer
    digests = [digest_file(path) for path in settings.data_file]
    request, choices = _resolve(run, MergeMetrics.of(merge).train, digests)

    def build(folder: Path) -> Metrics:
        from asrflow.tokenizer.blocks import TextInput
        from asrflow.tokenizer.building import build_tokenizer, warn_if_smaller

        _warn_of_unreachable_symbols(run)
        train = TextInput(merged_manifest(merge.path, "train"), is_manifest=True)
        build_tokenizer(request, [train, *_data_sources(run)], folder)
        warn_if_smaller(request, folder)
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
    from asrflow.text.normalise import Normaliser

    for symbol in run.config.tokenizer.user_defined_symbols:
        if (normalised := Normaliser(run.config.text)(symbol)) != symbol:
            warn(
                f"normalisation turns the symbol {symbol} into {normalised!r}, so no transcript "
                "holds it. Spell it in lower case, and list its marks in text.keep_characters."
            )


def _data_sources(run: Run) -> list["TextInput"]:
    from asrflow.text.normalise import Normaliser
    from asrflow.tokenizer.blocks import TextInput

    paths = run.config.tokenizer.data_file
    return [TextInput(path, False, Normaliser(run.config.text)) for path in paths]


def _data_file_alphabet(run: Run, digests: list[str]) -> set[str]:
    name = digest_json([VERSION_WITH_DATA_FILE, digests, run.config.text.keyed()])

    def count() -> list[str]:
        from asrflow.tokenizer.counting import count_text

        counts = count_text(_data_sources(run), run.config.tokenizer.workers, characters_only=True)
        return sorted(counts.words)

    return set(cached_json(run.cache_dir / "tokenizer" / f"alphabet-{name}.json", count))


def _adopting_job(run: Run, ref: Path) -> Job:
    found = resolve_ref(run.store, str(ref), "tokenizer", "tokenizer.dir=")
    source = found if isinstance(found, Path) else ref if ref.is_file() else found.path
    files, settings = tokenizer_files(source), run.config.tokenizer
    merge = run.need("merge")
    inputs = {"merge": merge} | ({} if isinstance(found, Path) else {"tokenizer.dir": found})

    def build(folder: Path) -> Metrics:
        if settings.vocab_size != "auto" or settings.data_file:
            warn(f"{source} is adopted as it is; the other tokenizer settings do not apply.")
        write_tokenizer(files, folder)
        return _judge(run, folder, None)

    return Job("tokenizer", VERSION, {}, _content_of(files, merge), build, inputs)


def _inheriting_job(run: Run, inherited: Inheritance) -> Job:
    merge = run.need("merge")

    def build(folder: Path) -> Metrics:
        write_tokenizer(inherited.files, folder)
        return _judge(run, folder, None)

    keyed = {"tokenizer": {"from_parent": inherited.choice.value}}
    content, inputs = _content_of(inherited.files, merge), {"merge": merge, **run.parent.inputs}
    return Job("tokenizer", VERSION, keyed, content, build, inputs, [inherited.choice])


def _content_of(files: dict[str, bytes], merge: Artifact) -> dict[str, str]:
    content = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    return content | {"training text": MergeMetrics.of(merge).train.text_digest}


def _judge(run: Run, folder: Path, request: TokenizerRequest | None) -> Metrics:
    """Measure the new tokenizer, hold it to its promise, and write the report beside it."""
    tokenizer = load_tokenizer(folder)
    metrics: Metrics = {
        "kind": tokenizer.kind,
        "vocab_size": len(tokenizer.pieces),
        "asked_vocab_size": request and request.vocab_size,
        **{split: _fit(run, folder, split) for split in SPLITS},
    }
    if metrics["train"]["changed_rows"]:
        loss = report.describe_loss(metrics["train"])
        if request and request.lossless:
            raise UserError(
                f"{loss}\nSentencePiece cannot carry its own marks ▁ and ▅, or a control symbol "
                "of one character. Take them out of the transcripts."
            )
        warn(loss)
    (folder / report.REPORT_FILE).write_text(report.format_report(metrics), encoding="utf-8")
    return metrics


def _fit(run: Run, folder: Path, split: str) -> dict[str, Any] | None:
    from asrflow.tokenizer.measure import measure_fit

    merge = run.need("merge")
    if not MergeMetrics.of(merge).splits[split].rows:
        return None
    fit = measure_fit(folder, merged_manifest(merge.path, split), run.config.tokenizer.workers)
    if split != "train":
        del fit["rare_pieces"], fit["samples"]
    return {"digest": MergeMetrics.of(merge).splits[split].digest, **fit}


def _refresh(run: Run, artifact: Artifact) -> Artifact:
    """The artifact, with its metrics brought up to this run's corpus.

    Only the training text is in the key, so the sets that were measured when the tokenizer was
    built may since have been replaced. The folder keeps the report as built.
    """
    metrics = dict(artifact.metrics)
    if inherited := run.inheritance:
        metrics["from_parent"] = {
            "choice": inherited.choice.value,
            "reason": inherited.choice.reason,
        }
    for split in SPLITS:
        now = MergeMetrics.of(run.need("merge")).splits[split]
        if not now.rows:
            metrics[split] = None
        elif (metrics[split] or {}).get("digest") != now.digest:
            cached = run.cache_dir / "tokenizer" / f"{artifact.key}-{split}-{now.digest}.json"
            metrics[split] = cached_json(cached, partial(_fit, run, artifact.path, split))
    return artifact.with_metrics(metrics)


def _summarise(tokenizer: Artifact) -> None:
    say(report.format_report(tokenizer.metrics))
    if from_parent := tokenizer.metrics.get("from_parent"):
        say(tokenizer_line(**from_parent))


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
    say(report.format_comparison(labels, [artifact.metrics for artifact in artifacts]) + "\n")


STAGE = Stage(
    name="tokenizer",
    description="merge, then build the tokenizer",
    example="corpus.train=train.json tokenizer=spe_unigram tokenizer.vocab_size=256",
    prepare=prepare,
    headline=lambda made: f"{made.metrics['kind']}, {made.metrics['vocab_size']:,} pieces",
    summarise=_summarise,
    needs=("merge",),
    settings=("tokenizer",),
    file_settings=("tokenizer.dir", "tokenizer.data_file"),
    is_quick=True,
    linked_from="tokenizers",
    refresh=_refresh,
    compare=_compare,
)
