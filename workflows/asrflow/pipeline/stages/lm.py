"""lm: a subword n-gram for NeMo's decoder and a word n-gram for Riva."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from asrflow.base.console import format_rate, note, progress, say, say_table, warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_file, digest_json, read_json_lines
from asrflow.config.schema import Config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.export.nemo_copy import tokenizer_type
from asrflow.io.rows import merged_manifest
from asrflow.lm.own_arpa import arpa_words, check_word_model, copy_arpa
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.held_out import merge_inputs
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job, Metrics
from asrflow.text.scripts import is_unspaced
from asrflow.text.unspelt import UnspeltNumbers

if TYPE_CHECKING:
    from asrflow.lm.building import Part
    from asrflow.tokenizer.loading import Tokenizer

VERSION = 2
_UNSPELLABLE_FILE = "unspellable.txt"
_NAMED_WORDS = 5


def check_files(run: Run) -> None:
    config = run.config
    if missing := [text.path for text in config.lm.text if not text.path.is_file()]:
        raise UserError(f"lm.text: {missing[0]} is not a file. Give files with a sentence a line.")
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
    from asrflow.lm.text import choose_pruning, estimate_characters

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
    content = {
        f"{name} text": MergeMetrics.of(merge).splits[name].text_digest
        for name, merge in merges.items()
    }
    keyed = {"lm": settings.keyed()}
    if settings.text:
        content["lm.text"] = digest_json([digest_file(text.path) for text in settings.text])
        keyed["text"] = config.text.keyed()
        if settings.has_weights:
            keyed["lm"]["text_weights"] = [text.weight for text in settings.text]
    if arpa:
        content["lm.arpa"] = digest_file(arpa)
    if model_file:
        tokenizer_source, content["model"] = model_file.path, model_file.digest
    else:
        tokenizer = inputs["tokenizer"] = run.need("tokenizer")
        name = "tokenizer.model" if "tokenizer.model" in tokenizer.files else "vocab.txt"
        tokenizer_source, content["tokenizer"] = tokenizer.path, tokenizer.digest(name)

    characters = sum(estimate_characters(text.path) for text in settings.text)
    characters += MergeMetrics.of(merges["train"]).train.characters if "train" in merges else 0
    pruning = choose_pruning(characters)
    choices, prune = (
        ([pruning], pruning.value) if settings.prune == "auto" else ([], settings.prune)
    )
    keyed["lm"]["prune"] = prune
    alphabet = "".join(
        MergeMetrics.of(merge).splits[split].alphabet for split, merge in merges.items()
    )
    by_character = keyed["lm"]["by_character"] = is_unspaced(config.text.language, alphabet)
    work = _Building(config, merges, tokenizer_source, characters, prune, by_character)
    return Job("lm", VERSION, keyed, content, work.build, inputs, choices)


@dataclass(frozen=True)
class _Building:
    config: Config
    merges: Mapping[str, Artifact]
    """By split."""
    tokenizer_source: Path
    """A tokenizer's folder, or a `.nemo` file."""
    characters: int
    prune: Sequence[int]
    by_character: bool

    def build(self, folder: Path) -> Metrics:
        from asrflow.lm.arpa import spell_tokens
        from asrflow.lm.building import Mixture, Part
        from asrflow.lm.estimators import choose_estimator
        from asrflow.lm.text import spell_words

        settings, arpa = self.config.lm, self.config.lm.arpa
        estimator = choose_estimator(settings, self.characters)
        with tempfile.TemporaryDirectory(dir=folder) as scratch_name:
            scratch = Path(scratch_name)
            tokenizer = self._tokenizer(scratch)
            spellings: dict[str, Callable[[str], str]] = {}
            # Beside lm.arpa alone, a model of the training text would pass for the user's own.
            if tokenizer and (settings.text or ("train" in self.merges and not arpa)):
                spellings["tokens"] = lambda sentence: spell_tokens(tokenizer.encode(sentence))
            spellings["words"] = lambda sentence: spell_words(sentence, self.by_character)
            from_text = dict(spellings)
            if arpa and not settings.text:
                del from_text["words"]
            parts, metrics = self._write_texts(scratch, from_text)
            if arpa:
                copy_arpa(arpa, scratch / "own.arpa", _letter_case(arpa, tokenizer))
                parts.append(Part(arpa.name, None, {"words": scratch / "own.arpa"}, is_model=True))
            mixture = Mixture(parts, estimator, self.prune)
            orders = {"tokens": settings.token_order, "words": settings.word_order}
            for unit, spell in spellings.items():
                dev = [*map(spell, self._sentences("dev"))]
                metrics[unit] = mixture.write(folder / f"{unit}.arpa", orders[unit], dev)
            if tokenizer:
                metrics["unspellable"] = _list_unspellable(folder, tokenizer)
        if self.tokenizer_source.is_file():
            metrics["model_file"] = str(self.tokenizer_source)
        leading = metrics["tokens" if "tokens" in spellings else "words"]
        return {"perplexity": leading["perplexity"], "estimator": estimator, **metrics}

    def _tokenizer(self, scratch: Path) -> "Tokenizer | None":
        """A model that writes characters has none, and can take a word LM all the same."""
        from asrflow.tokenizer.loading import load_tokenizer, tokenizer_from_nemo

        if (source := self.tokenizer_source).is_dir():
            return load_tokenizer(source)
        kind = tokenizer_type(source)
        if kind == "agg":
            raise UserError(
                f"{source} has one tokenizer for each language, so a word has no one spelling and "
                "no LM can be used with it. Leave out lm.text, lm.arpa and corpus.train."
            )
        if kind == "char" and self.config.lm.arpa:
            return None
        return tokenizer_from_nemo(source, scratch)

    def _write_texts(
        self, folder: Path, spellings: Mapping[str, Callable[[str], str]]
    ) -> tuple[list["Part"], Metrics]:
        from asrflow.lm.building import Part
        from asrflow.lm.text import FurtherText
        from asrflow.text.normalise import Normaliser

        if not spellings:
            return [], {"sentences": 0, "held_out_lines": 0}
        settings = self.config.lm
        normaliser, unspelt = Normaliser(self.config.text), UnspeltNumbers(self.config.text)

        def normalise(line: str) -> str:
            unspelt.add(sentence := normaliser(line))
            return sentence

        held_out = {*self._sentences("dev"), *self._sentences("test")}
        on_disk = sum(text.path.stat().st_size for text in settings.text)
        train = (
            MergeMetrics.of(self.merges["train"]).train.characters if "train" in self.merges else 0
        )
        with progress("preparing the LM's text", on_disk + train, "bytes") as bar:
            further = [
                FurtherText([text.path], normalise, held_out, bar.advance) for text in settings.text
            ]
            texts: list[Iterable[str]] = [self._sentences("train", bar.advance), *further]
            parts = [Part("the training text", settings.train_weight)]
            parts += [Part(text.path.name, text.weight) for text in settings.text]
            if settings.pool:
                texts, parts = [chain(*texts)], [Part("all the text", None)]
            for index, (part, text) in enumerate(zip(parts, texts, strict=True)):
                part.write(text, spellings, folder / str(index))
        if held_out_lines := sum(text.held_out_lines for text in further):
            note(f"{held_out_lines:,} lines of lm.text are in dev or test: left out.")
        if not (sentences := sum(part.sentences for part in parts)):
            raise UserError("lm.text has no sentence outside dev and test. Give other text.")
        for part in parts[1:]:
            if not part.sentences:
                warn(f"lm.text: {part.name} has no sentence outside dev and test, so adds nothing.")
        metrics = {"held_out_lines": held_out_lines, "unspelt": unspelt.metrics()}
        if unspelt.total:
            warn(unspelt.metrics().describe("lm.text"))
        return [part for part in parts if part.sentences], {"sentences": sentences, **metrics}

    def _sentences(self, split: str, on_read: Callable[[int], None] | None = None) -> Iterator[str]:
        if split not in self.merges:
            return
        for record in read_json_lines(merged_manifest(self.merges[split].path, split)):
            if on_read:
                on_read(len(record["text"]))
            if record["text"]:
                yield record["text"]


def _letter_case(arpa: Path, tokenizer: "Tokenizer | None") -> Callable[[str], str]:
    """Many published LMs are all in capitals."""
    if tokenizer and "".join(arpa_words(arpa)).isupper():
        ordinary = (p for n, p in enumerate(tokenizer.pieces) if n not in tokenizer.special_ids)
        if "".join(ordinary).islower():
            note(f"{arpa.name} is in capitals, which the model does not write: using lower case.")
            return str.lower
    return str


def _list_unspellable(folder: Path, tokenizer: "Tokenizer") -> Metrics:
    words = [
        word
        for word in sorted(arpa_words(folder / "words.arpa"))
        if tokenizer.decode(tokenizer.encode(word)).replace(" ", "") != word
    ]
    if words:
        (folder / _UNSPELLABLE_FILE).write_text("".join(f"{w}\n" for w in words), encoding="utf-8")
    return {"count": len(words), "examples": words[:_NAMED_WORDS]}


def summarise(artifact: Artifact) -> None:
    metrics = artifact.metrics
    say_table(
        ("model", "order", "n-grams", "dev perplexity", "unknown on dev"),
        [
            (
                f"{unit}.arpa",
                len(model["ngrams"]),
                f"{sum(model['ngrams']):,}",
                "-" if model["perplexity"] is None else f"{model['perplexity']:,.2f}",
                format_rate(model["unknown_rate"]),
            )
            for unit in ("tokens", "words")
            if (model := metrics.get(unit))
        ],
    )
    if len(shares := metrics["words"].get("shares", ())) > 1:
        say_table(
            ("source", "sentences", "share of words.arpa"),
            [
                (s["source"], f"{s['sentences']:,}" if s["sentences"] else "-", f"{s['share']:.3f}")
                for s in shares
            ],
        )
    if "tokens" in metrics:
        use = "`asrflow evaluate` uses it with decoding=beam_lm or decoding=riva."
        say(f"From {metrics['sentences']:,} sentences. {use}")
    else:
        say("`asrflow evaluate decoding=riva` uses it.")
    if (lost := metrics.get("unspellable")) and lost["count"]:
        warn(
            f"the tokenizer cannot spell {lost['count']:,} of the LM's words, such as "
            f"{', '.join(map(repr, lost['examples']))}, so the model never writes them. All of "
            f"them: {artifact.path / _UNSPELLABLE_FILE}."
        )


STAGE = Stage(
    name="lm",
    description="build n-gram language models for a trained model",
    example="--from first lm.text=sentences.txt",
    prepare=prepare,
    headline=lambda lm: f"perplexity {lm.metrics['perplexity']:.1f}",
    summarise=summarise,
    needs=("merge", "tokenizer"),
    settings=("lm",),
    file_settings=("lm.text", "lm.arpa"),
    from_model=True,
    check_before_training=check_files,
)
