"""From several texts, and perhaps the user's own model, to `tokens.arpa` and `words.arpa`."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from asrflow.base.console import note, progress, warn
from asrflow.base.errors import UserError
from asrflow.base.files import read_json_lines
from asrflow.lm.arpa import perplexity, read_sizes, spell_tokens, write_model
from asrflow.lm.backoff import BackoffModel
from asrflow.lm.estimators import ESTIMATORS, choose_estimator, estimate_model
from asrflow.lm.metrics import ArpaMetrics, LmMetrics, Share, Unspellable
from asrflow.lm.mixing import fit_shares, interpolate
from asrflow.lm.own_arpa import Tokenizer, arpa_words, can_spell, copy_arpa, letter_case
from asrflow.lm.settings import LmSettings
from asrflow.lm.text import FurtherText, spell_words
from asrflow.text.normalise import Normaliser
from asrflow.text.settings import TextSettings
from asrflow.text.unspelt import UnspeltNumbers

UNSPELLABLE_FILE = "unspellable.txt"
_NAMED_WORDS = 5
# Beside other texts, one with fewer characters keeps every n-gram.
_PRUNED_FROM = 1_000_000

Spellings = Mapping[str, Callable[[str], str]]
"""By unit, `tokens` or `words`: how a sentence is written for that model."""


@dataclass
class Part:
    """What one model of a mixture is made from."""

    name: str
    weight: float | None
    files: dict[str, Path] = field(default_factory=dict)
    """By unit: a text with a sentence a line, or else an ARPA file."""
    is_model: bool = False
    sentences: int = 0
    characters: int = 0

    def write(self, sentences: Iterable[str], spellings: Spellings, folder: Path) -> None:
        folder.mkdir()
        self.files = {unit: folder / f"{unit}.txt" for unit in spellings}
        with ExitStack() as stack:
            writers = [
                (stack.enter_context(self.files[unit].open("w", encoding="utf-8")).write, spell)
                for unit, spell in spellings.items()
            ]
            for sentence in sentences:
                self.sentences += 1
                self.characters += len(sentence)
                for write, spell in writers:
                    write(spell(sentence) + "\n")


@dataclass(frozen=True)
class Mixture:
    parts: Sequence[Part]
    estimator: str
    prune: Sequence[int]

    def write(self, arpa: Path, order: int, dev: Sequence[str]) -> ArpaMetrics:
        """Write the model of the unit that `arpa` is named for, and return its metrics."""
        unit = arpa.stem
        parts, shares = [part for part in self.parts if unit in part.files], [1.0]
        if len(parts) > 1:
            models = [self._model(part, unit, order) for part in parts]
            if any(part.weight for part in parts):
                shares = [part.weight or 1.0 for part in parts]
            else:
                shares = fit_shares(models, dev)
            mixed = interpolate(models, shares)
            del models
            write_model(arpa, mixed.vocabulary, mixed.as_orders())
        elif parts[0].is_model:
            parts[0].files[unit].rename(arpa)
        else:
            ESTIMATORS[self.estimator](parts[0].files[unit], arpa, order, self.prune)
        sizes = read_sizes(arpa)
        if not parts[0].is_model and (len(sizes) < 2 or 0 in sizes):
            raise UserError(
                f"lm.prune={list(self.prune)} leaves {arpa.name} nothing but unigrams. "
                "Lower it, or give more text with lm.text=."
            )
        measured = perplexity(arpa, dev)
        return ArpaMetrics(
            sizes,
            measured.value if measured else None,
            measured.unknown_rate if measured else None,
            [
                Share(part.name, part.sentences, share / sum(shares))
                for part, share in zip(parts, shares, strict=True)
            ],
        )

    def _model(self, part: Part, unit: str, order: int) -> BackoffModel:
        if part.is_model:
            return BackoffModel.read(part.files[unit])
        prune = self.prune if part.characters >= _PRUNED_FROM else [0]
        return estimate_model(self.estimator, part.files[unit], order, prune)


@dataclass(frozen=True)
class LmRequest:
    settings: LmSettings
    text: TextSettings
    manifests: Mapping[str, Path]
    """Merged ones, by split."""
    train_characters: int
    characters: int
    """Of all the text, roughly."""
    prune: Sequence[int]
    by_character: bool

    def build(self, tokenizer: Tokenizer | None, folder: Path) -> LmMetrics:
        settings, arpa = self.settings, self.settings.arpa
        estimator = choose_estimator(settings, self.characters)
        # Beside lm.arpa alone, a model of the training text would pass for the user's own.
        has_text = bool(settings.text) or not arpa
        spellings: dict[str, Callable[[str], str]] = {}
        if tokenizer and has_text:
            spellings["tokens"] = lambda sentence: spell_tokens(tokenizer.encode(sentence))
        spellings["words"] = lambda sentence: spell_words(sentence, self.by_character)
        unspelt = UnspeltNumbers(self.text)
        with tempfile.TemporaryDirectory(dir=folder) as name:
            parts, held_out = self._parts(Path(name), spellings, unspelt) if has_text else ([], 0)
            if arpa:
                copy_arpa(arpa, copy := Path(name, "own.arpa"), letter_case(arpa, tokenizer))
                parts.append(Part(arpa.name, None, {"words": copy}, is_model=True))
            mixture, models = Mixture(parts, estimator, self.prune), {}
            for unit, spell in spellings.items():
                order = settings.token_order if unit == "tokens" else settings.word_order
                dev = [*map(spell, self._sentences("dev"))]
                models[unit] = mixture.write(folder / f"{unit}.arpa", order, dev)
        return LmMetrics(
            perplexity=models.get("tokens", models["words"]).perplexity,
            estimator=estimator,
            sentences=sum(part.sentences for part in parts),
            held_out_lines=held_out,
            unspelt=unspelt.metrics() if has_text else None,
            tokens=models.get("tokens"),
            words=models["words"],
            unspellable=_list_unspellable(folder, tokenizer) if tokenizer else None,
        )

    def _parts(
        self, folder: Path, spellings: Spellings, unspelt: UnspeltNumbers
    ) -> tuple[list[Part], int]:
        """The texts, written into `folder`, and the number of lines that were held out."""
        settings, normaliser = self.settings, Normaliser(self.text)

        def normalise(line: str) -> str:
            unspelt.add(sentence := normaliser(line))
            return sentence

        held_out = {*self._sentences("dev"), *self._sentences("test")}
        size = self.train_characters + sum(text.path.stat().st_size for text in settings.text)
        with progress("preparing the LM's text", size, "bytes") as bar:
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
        if not any(part.sentences for part in parts):
            raise UserError("lm.text has no sentence outside dev and test. Give other text.")
        for part in parts[1:]:
            if not part.sentences:
                warn(f"lm.text: {part.name} has no sentence outside dev and test, so adds nothing.")
        if unspelt.total:
            warn(unspelt.metrics().describe("lm.text"))
        return [part for part in parts if part.sentences], held_out_lines

    def _sentences(self, split: str, on_read: Callable[[int], None] | None = None) -> Iterator[str]:
        for record in read_json_lines(self.manifests[split]) if split in self.manifests else ():
            if on_read:
                on_read(len(record["text"]))
            if record["text"]:
                yield record["text"]


def _list_unspellable(folder: Path, tokenizer: Tokenizer) -> Unspellable:
    words = sorted(w for w in arpa_words(folder / "words.arpa") if not can_spell(tokenizer, w))
    if words:
        (folder / UNSPELLABLE_FILE).write_text("".join(f"{w}\n" for w in words), encoding="utf-8")
    return Unspellable(len(words), words[:_NAMED_WORDS])
