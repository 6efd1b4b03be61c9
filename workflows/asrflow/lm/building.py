"""From several texts, and perhaps the user's own model, to `tokens.arpa` and `words.arpa`."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrflow.base.console import note, progress, warn
from asrflow.base.errors import UserError
from asrflow.base.files import read_json_lines
from asrflow.base.settings import Choice
from asrflow.io.records.sentences import sentence_blocks
from asrflow.io.textfile import open_text
from asrflow.lm.arpa import spell_tokens
from asrflow.lm.counting import SPECIAL_WORDS
from asrflow.lm.estimators import choose_estimator
from asrflow.lm.held_out import HeldOut
from asrflow.lm.metrics import LmMetrics, Unspellable
from asrflow.lm.mixture import TRAINING_TEXT, Mixture, Part, Spellings
from asrflow.lm.own_arpa import Tokenizer, arpa_words, can_spell, copy_arpa
from asrflow.lm.settings import LmSettings
from asrflow.text.normalise import Normaliser
from asrflow.text.settings import TextSettings
from asrflow.text.unspelt import UnspeltNumbers

UNSPELLABLE_FILE = "unspellable.txt"
_NAMED_WORDS = 5
# From this many characters, these thresholds.
_PRUNING = ((100_000_000, [0, 1, 2]), (1_000_000, [0, 0, 1]), (0, [0]))
_GZIP_RATIO = 3


@dataclass(frozen=True)
class LmRequest:
    settings: LmSettings
    text: TextSettings
    manifests: Mapping[str, Path]
    """Merged ones, by split."""
    train_characters: int
    prune: Sequence[int]
    by_character: bool
    is_foreign: bool
    """Whether the model was trained elsewhere, on text that `text` need not describe."""

    def build(self, tokenizer: Tokenizer | None, folder: Path) -> LmMetrics:
        settings, arpa = self.settings, self.settings.arpa
        estimator = choose_estimator(settings, text_size(settings, self.train_characters))
        # Beside lm.arpa alone, a model of the training text would pass for the user's own.
        has_text = bool(settings.text) or not arpa
        spellings: dict[str, Callable[[str], str]] = {}
        if tokenizer and has_text:
            spellings["tokens"] = lambda sentence: spell_tokens(tokenizer.encode(sentence))
        spellings["words"] = lambda sentence: spell_words(sentence, self.by_character)
        unspelt = UnspeltNumbers(self.text)
        with tempfile.TemporaryDirectory(dir=folder) as name:
            parts, held_out = self._parts(Path(name), spellings, unspelt) if has_text else ([], 0)
            if settings.pool and parts:
                parts = [Part.pooled(parts, "all the text")]
            if arpa:
                copy_arpa(arpa, copy := Path(name, "own.arpa"), self._respelling(tokenizer))
                parts.append(Part(arpa.name, None, {"words": copy}, is_model=True))
            dev = {unit: [*map(spell, self._sentences("dev"))] for unit, spell in spellings.items()}
            mixture = Mixture(parts, estimator, self.prune)
            mixture, models = mixture.regrouped(settings.word_order, dev["words"]), {}
            for unit in spellings:
                order = settings.token_order if unit == "tokens" else settings.word_order
                models[unit] = mixture.write(folder / f"{unit}.arpa", order, dev[unit])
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

    def _respelling(self, tokenizer: Tokenizer | None) -> Callable[[str], str]:
        normalise = Normaliser(self.text)
        if not self.is_foreign:
            return normalise
        return lambda word: word if not tokenizer or can_spell(tokenizer, word) else normalise(word)

    def _parts(
        self, folder: Path, spellings: Spellings, unspelt: UnspeltNumbers
    ) -> tuple[list[Part], int]:
        """The texts, written into `folder`, and the number of lines that were held out."""
        settings, normalise = self.settings, Normaliser(self.text)
        held_out = HeldOut([*self._sentences("dev"), *self._sentences("test")], self.by_character)

        def counted(sentence: str) -> str:
            unspelt.add(sentence)
            return sentence

        size = self.train_characters + sum(text.path.stat().st_size for text in settings.text)
        with progress("preparing the LM's text", size, "bytes") as bar:
            parts = [Part(TRAINING_TEXT, settings.train_weight)]
            parts[0].write(self._sentences("train", bar.advance), spellings, folder)
            for text in settings.text:
                sentences = read_sentences(text.path, normalise, held_out, bar.advance)
                parts.append(Part(text.path.name, text.weight))
                parts[-1].write(map(counted, sentences), spellings, folder)
        if held_out.lines:
            note(f"{held_out.lines:,} lines of lm.text hold a dev or test sentence: left out.")
        if not any(part.sentences for part in parts):
            raise UserError("lm.text has no sentence outside dev and test. Give other text.")
        for part in parts[1:]:
            if not part.sentences:
                warn(f"lm.text: {part.name} has no sentence outside dev and test, so adds nothing.")
        if unspelt.total:
            warn(unspelt.metrics().describe("lm.text"))
        return [part for part in parts if part.sentences], held_out.lines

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


def text_size(settings: LmSettings, train_characters: int) -> int:
    """In characters, roughly."""
    size = train_characters
    for text in settings.text:
        with text.path.open("rb") as file:
            size += text.path.stat().st_size * (_GZIP_RATIO if file.read(2) == b"\x1f\x8b" else 1)
    return size


def choose_pruning(characters: int) -> Choice:
    """Decoders load the whole model at each start, so it must not grow with the text."""
    thresholds = next(values for least, values in _PRUNING if characters >= least)
    kept = "every n-gram is kept" if thresholds == [0] else "rare long n-grams are dropped"
    return Choice("lm.prune", thresholds, f"about {characters:,} characters of text: {kept}")


def spell_words(sentence: str, by_character: bool) -> str:
    """A sentence as the word model sees it. A script without spaces is modelled by character."""
    words = sentence.split()
    if "<" in sentence:
        words = [word for word in words if word not in SPECIAL_WORDS]
    return " ".join("".join(words) if by_character else words)


def read_sentences(
    path: Path,
    normalise: Callable[[str], str],
    held_out: HeldOut | None = None,
    on_read: Callable[[int], None] = lambda size: None,
) -> Iterator[str]:
    """The normalised lines of a user's file, without the dev and test sentences in them."""

    def blocks() -> Iterator[list[str]]:
        with open_text(path) as file:
            for block in sentence_blocks(file):
                yield block.sentences()
                on_read(file.newly_read())

    return (held_out or HeldOut()).others(blocks(), normalise)
