"""lm: a subword n-gram for NeMo's decoder and a word n-gram for Riva."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from asrflow.base.console import format_rate, note, progress, say, say_table, warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_file, digest_json, read_json_lines
from asrflow.base.rows import merged_manifest
from asrflow.config.schema import Config
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.held_out import merge_inputs
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job, Metrics
from asrflow.text.scripts import is_unspaced
from asrflow.text.unspelt import UnspeltNumbers, describe_unspelt

VERSION = 2


def prepare(run: Run) -> Job:
    from asrflow.lm.text import choose_pruning

    config, settings = run.config, run.config.lm
    model_file = run.model_file
    if model_file and not settings.text and not config.corpus.train:
        raise UserError(
            f"{model_file.path} was not trained in this workspace, so its training text is not "
            "known. Give the language model's text with lm.text= or corpus.train=."
        )
    if missing := [path for path in settings.text if not path.is_file()]:
        raise UserError(f"lm.text: {missing[0]} is not a file. Give files with a sentence a line.")

    merges = {"train": run.need("merge")} if not model_file or config.corpus.train else {}
    # Test is read only to keep its sentences out of the further text.
    merges |= run.held_out("dev", "test") if settings.text else run.held_out("dev")
    inputs = merge_inputs(merges)
    content = {f"{name} text": merge.metrics[name]["text_digest"] for name, merge in merges.items()}
    keyed = {"lm": settings.keyed()}
    if settings.text:
        content["lm.text"] = digest_json([digest_file(path) for path in settings.text])
        keyed["text"] = config.text.keyed()
    if model_file:
        tokenizer_source, content["model"] = model_file.path, model_file.digest
    else:
        tokenizer = inputs["tokenizer"] = run.need("tokenizer")
        name = "tokenizer.model" if "tokenizer.model" in tokenizer.record["files"] else "vocab.txt"
        tokenizer_source, content["tokenizer"] = tokenizer.path, tokenizer.digest(name)

    characters = sum(path.stat().st_size for path in settings.text)
    characters += merges["train"].metrics["train"]["characters"] if "train" in merges else 0
    pruning = choose_pruning(characters)
    choices, prune = (
        ([pruning], pruning.value) if settings.prune == "auto" else ([], settings.prune)
    )
    keyed["lm"]["prune"] = prune
    alphabet = "".join(merge.metrics[split]["alphabet"] for split, merge in merges.items())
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
        from asrflow.lm.arpa import perplexity, read_sizes, spell_tokens
        from asrflow.lm.estimators import ESTIMATORS, choose_estimator
        from asrflow.lm.text import spell_words
        from asrflow.tokenizer.loading import load_tokenizer, tokenizer_from_nemo

        settings, source = self.config.lm, self.tokenizer_source
        estimator = choose_estimator(settings, self.characters)
        with tempfile.TemporaryDirectory(dir=folder) as scratch_name:
            scratch = Path(scratch_name)
            tokenizer = (
                load_tokenizer(source) if source.is_dir() else tokenizer_from_nemo(source, scratch)
            )
            spellings: dict[str, Callable[[str], str]] = {
                "tokens": lambda sentence: spell_tokens(tokenizer.encode(sentence)),
                "words": lambda sentence: spell_words(sentence, self.by_character),
            }
            metrics = self._write_texts(scratch, spellings["tokens"], spellings["words"])
            for name, order in (("tokens", settings.token_order), ("words", settings.word_order)):
                arpa = folder / f"{name}.arpa"
                ESTIMATORS[estimator](scratch / f"{name}.txt", arpa, order, self.prune)
                sizes = read_sizes(arpa)
                if len(sizes) < 2 or 0 in sizes:
                    raise UserError(
                        f"lm.prune={list(self.prune)} leaves {arpa.name} nothing but unigrams. "
                        "Lower it, or give more text with lm.text=."
                    )
                dev = perplexity(arpa, map(spellings[name], self._sentences("dev")))
                metrics[name] = {
                    "ngrams": sizes,
                    "perplexity": dev and dev.value,
                    "unknown_rate": dev and dev.unknown_rate,
                }
        if source.is_file():
            metrics["model_file"] = str(source)
        return {"perplexity": metrics["tokens"]["perplexity"], "estimator": estimator, **metrics}

    def _write_texts(
        self, folder: Path, as_tokens: Callable[[str], str], as_words: Callable[[str], str]
    ) -> Metrics:
        from asrflow.lm.text import FurtherText
        from asrflow.text.normalise import Normaliser

        held_out = {*self._sentences("dev"), *self._sentences("test")}
        normaliser, unspelt = Normaliser(self.config.text), UnspeltNumbers(self.config.text)

        def normalise(line: str) -> str:
            unspelt.add(sentence := normaliser(line))
            return sentence

        sentences = 0
        with (
            (folder / "tokens.txt").open("w", encoding="utf-8") as tokens,
            (folder / "words.txt").open("w", encoding="utf-8") as words,
            progress("preparing the LM's text", self.characters, "bytes") as bar,
        ):
            further = FurtherText(self.config.lm.text, normalise, held_out, bar.advance)
            for sentence in chain(self._sentences("train", bar.advance), further):
                tokens.write(as_tokens(sentence) + "\n")
                words.write(as_words(sentence) + "\n")
                sentences += 1
        if further.held_out_lines:
            note(f"{further.held_out_lines:,} lines of lm.text are in dev or test: left out.")
        if not sentences:
            raise UserError("lm.text has no sentence outside dev and test. Give other text.")
        metrics = {"held_out_lines": further.held_out_lines, "unspelt": unspelt.metrics()}
        if warning := describe_unspelt(metrics, "lm.text"):
            warn(warning)
        return {"sentences": sentences, **metrics}

    def _sentences(self, split: str, on_read: Callable[[int], None] | None = None) -> Iterator[str]:
        if split not in self.merges:
            return
        for record in read_json_lines(merged_manifest(self.merges[split].path, split)):
            if on_read:
                on_read(len(record["text"]))
            if record["text"]:
                yield record["text"]


def summarise(artifact: Artifact) -> None:
    metrics = artifact.metrics
    say_table(
        ("model", "order", "n-grams", "dev perplexity", "unknown on dev"),
        [
            (
                f"{name}.arpa",
                len(model["ngrams"]),
                f"{sum(model['ngrams']):,}",
                "-" if model["perplexity"] is None else f"{model['perplexity']:,.2f}",
                format_rate(model["unknown_rate"]),
            )
            for name, model in ((name, metrics[name]) for name in ("tokens", "words"))
        ],
    )
    say(f"From {metrics['sentences']:,} sentences. `asrflow evaluate decoding=beam_lm` uses it.")


STAGE = Stage(
    name="lm",
    description="build n-gram language models for a trained model",
    example="--from first lm.text=sentences.txt",
    prepare=prepare,
    headline=lambda lm: f"perplexity {lm.metrics['perplexity']:.1f}",
    summarise=summarise,
    needs=("merge", "tokenizer"),
    settings=("lm",),
    file_settings=("lm.text",),
    from_model=True,
)
