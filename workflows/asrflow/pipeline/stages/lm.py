"""lm: a subword n-gram for NeMo's decoder and a word n-gram for Riva."""

import tempfile
from pathlib import Path

from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.console import format_rate, say, say_table, warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_file, digest_json
from asrflow.corpus.metrics import MergeMetrics
from asrflow.io.rows import merged_manifest
from asrflow.lm.building import UNSPELLABLE_FILE, LmRequest, choose_pruning, text_size
from asrflow.lm.metrics import LmMetrics
from asrflow.lm.own_arpa import check_word_model
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.held_out import merge_inputs
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job
from asrflow.text.scripts import is_unspaced
from asrflow.tokenizer.loading import Tokenizer, load_tokenizer, tokenizer_files, write_tokenizer

VERSION = 3


def check_files(run: Run) -> None:
    config = run.config
    if missing := [text.path for text in config.lm.text if not text.path.is_file()]:
        raise UserError(f"lm.text: {missing[0]} is not a file. Give text files, or tables.")
    if arpa := config.lm.arpa:
        if not arpa.is_file():
            raise UserError(f"lm.arpa={arpa}: there is no such file. Check the path.")
        check_word_model(arpa)
    is_scored_by_subword = "evaluate" in run.targets and config.decoding.strategy == "beam_lm"
    if config.lm.arpa and not config.lm.text and is_scored_by_subword:
        raise UserError(
            "decoding=beam_lm needs a subword LM, and lm.arpa is a word LM. Use decoding=riva."
        )


def prepare(run: Run) -> Job:
    config, settings = run.config, run.config.lm
    model_file, arpa = run.model_file, config.lm.arpa
    if model_file and not (settings.text or config.corpus.train or arpa):
        raise UserError(
            f"{model_file.path} was not trained in this workspace, so its training text is not "
            "known. Give the language model's text with lm.text= or corpus.train=."
        )
    check_files(run)

    merges = {"train": run.need("merge")} if not model_file or config.corpus.train else {}
    # Test is read only to keep its sentences out of the further text.
    merges |= run.held_out("dev", "test") if settings.text else run.held_out("dev")
    inputs = merge_inputs(merges)
    splits = {name: MergeMetrics.of(merge).splits[name] for name, merge in merges.items()}
    content = {f"{name} text": split.text_digest for name, split in splits.items()}
    keyed = {"lm": settings.keyed()}
    if settings.text:
        content["lm.text"] = digest_json([digest_file(text.path) for text in settings.text])
        if settings.has_weights:
            keyed["lm"]["text_weights"] = [text.weight for text in settings.text]
    if settings.text or arpa:
        keyed["text"] = config.text.keyed()
    if arpa:
        content["lm.arpa"] = digest_file(arpa)
    if model_file:
        tokenizer_source, content["model"] = model_file.path, model_file.digest
    else:
        tokenizer = inputs["tokenizer"] = run.need("tokenizer")
        name = "tokenizer.model" if "tokenizer.model" in tokenizer.files else "vocab.txt"
        tokenizer_source, content["tokenizer"] = tokenizer.path, tokenizer.digest(name)

    in_train = splits["train"].characters if "train" in splits else 0
    choices = [choose_pruning(text_size(settings, in_train))] if settings.prune == "auto" else []
    prune = keyed["lm"]["prune"] = choices[0].value if settings.prune == "auto" else settings.prune
    alphabet = "".join(split.alphabet for split in splits.values())
    by_character = keyed["lm"]["by_character"] = is_unspaced(config.text.language, alphabet)
    manifests = {name: merged_manifest(merge.path, name) for name, merge in merges.items()}
    foreign = bool(model_file)
    request = LmRequest(settings, config.text, manifests, in_train, prune, by_character, foreign)

    def build(folder: Path) -> LmMetrics:
        metrics = request.build(_tokenizer(tokenizer_source, has_word_lm=bool(arpa)), folder)
        metrics.model_file = str(model_file.path) if model_file else None
        return metrics

    return Job("lm", VERSION, keyed, content, build, inputs, choices)


def _tokenizer(source: Path, has_word_lm: bool) -> Tokenizer | None:
    """A model that writes characters has none, and can take a word LM all the same."""
    if source.is_dir():
        return load_tokenizer(source)
    kind = ModelInfo.of_file(source).tokenizer_type
    if kind == "agg":
        raise UserError(
            f"{source} has one tokenizer for each language, so a word has no one spelling and "
            "no LM can be used with it. Leave out lm.text, lm.arpa and corpus.train."
        )
    if kind is None and has_word_lm:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        return write_tokenizer(tokenizer_files(source), Path(scratch))


def summarise(artifact: Artifact) -> None:
    metrics = LmMetrics.of(artifact)
    rows = []
    for name, model in (("tokens.arpa", metrics.tokens), ("words.arpa", metrics.words)):
        if model:
            perplexity = "-" if model.perplexity is None else f"{model.perplexity:,.2f}"
            size, unknown = f"{sum(model.ngrams):,}", format_rate(model.unknown_rate)
            rows.append((name, len(model.ngrams), size, perplexity, unknown))
    say_table(("model", "order", "n-grams", "dev perplexity", "unknown on dev"), rows)
    shares = [
        (each.source, f"{each.sentences:,}" if each.sentences else "-", f"{each.share:.3f}")
        for each in metrics.words.shares
    ]
    if len(shares) > 1:
        say_table(("source", "sentences", "share of words.arpa"), shares)
    if metrics.tokens:
        use = "`asrflow evaluate` uses it with decoding=beam_lm or decoding=riva."
        say(f"From {metrics.sentences:,} sentences. {use}")
    else:
        say("`asrflow evaluate decoding=riva` uses it.")
    _warn_of_unspellable(artifact)


def _refresh(run: Run, artifact: Artifact) -> Artifact:
    """A command that only uses the user's own LM prints no summary of it."""
    if run.config.lm.arpa and "lm" not in run.targets:
        _warn_of_unspellable(artifact)
    return artifact


def _warn_of_unspellable(artifact: Artifact) -> None:
    if (lost := LmMetrics.of(artifact).unspellable) and lost.count:
        warn(
            f"the tokenizer cannot spell {lost.count:,} of the LM's words, such as "
            f"{', '.join(map(repr, lost.examples))}, so the model never writes them. All of "
            f"them: {artifact.path / UNSPELLABLE_FILE}."
        )


STAGE = Stage(
    name="lm",
    description="build n-gram language models for a trained model",
    example="--from first lm.text=sentences.txt",
    prepare=prepare,
    headline=lambda lm: f"perplexity {LmMetrics.of(lm).perplexity:.1f}",
    summarise=summarise,
    needs=("merge", "tokenizer"),
    settings=("lm",),
    file_settings=("lm.text", "lm.arpa"),
    from_model=True,
    refresh=_refresh,
    check_before_training=check_files,
)
