"""The decoder that Riva serves with: flashlight's search over a lexicon and a word n-gram."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import torch
from flashlight.lib.text.decoder import (
    CriterionType,
    LexiconDecoder,
    LexiconDecoderOptions,
    SmearingMode,
    Trie,
)
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from torch import Tensor

from asrflow.acoustic.chatter import native_chatter
from asrflow.acoustic.decoding.search import Hypothesis, LexiconWord, Search
from asrflow.acoustic.settings import RIVA_PRUNING, SearchValues
from asrflow.base.errors import UserError
from asrflow.lm.arpa import Entry, read_entries, read_sizes, read_unigrams, write_entries
from asrflow.text.boost import Phrase

# What a phrase of weight 1 adds to the LM's log10 probability.
_BOOST = 5.0
_UNKNOWN = "<unk>"
# Some tools give <unk> no probability, or one of -99, which no boost would make up for.
_LOWEST_UNKNOWN = -7.0

Spellings = dict[str, list[int]]


@dataclass(frozen=True)
class DecoderFiles:
    """As an export ships them."""

    arpa: Path
    lexicon: Path
    tokens: Path


class FlashlightSearches:
    """Everything is read at once, so the files need not last."""

    def __init__(
        self, files: DecoderFiles, phrases: Sequence[Phrase] = (), with_unboosted: bool = True
    ) -> None:
        ids = {piece: index for index, piece in enumerate(_lines(files.tokens))}
        blank, spellings = max(ids.values()), {}
        for word, _, pieces in (line.partition("\t") for line in _lines(files.lexicon)):
            spellings[word] = [ids[piece] for piece in pieces.split(" ")]
        boosts, entries = _boosted_entries(phrases, spellings)
        self._lexicons: dict[bool, _Lexicon] = {}
        if with_unboosted or not boosts:
            plain = _Lexicon(files.arpa, spellings, blank)
            self._lexicons = {False: plain, True: plain}
        if boosts:
            arpa = files.arpa.with_suffix(".boosted")
            shift = _write_boosted(files.arpa, arpa, boosts)
            self._lexicons[True] = _Lexicon(arpa, spellings | entries, blank, shift)

    def choose(self, values: SearchValues, boosted: bool = True) -> Search:
        return FlashlightSearch(self._lexicons[boosted], values)


class _Lexicon:
    def __init__(self, arpa: Path, spellings: Spellings, blank: int, shift: float = 0.0) -> None:
        """Every log-probability in `arpa` is `shift` below what it stands for."""
        self.blank, self.words, self.shift = blank, [*spellings, _UNKNOWN], shift
        try:
            with native_chatter():
                self.lm = KenLM(str(arpa), Dictionary([*map(_as_one_word, self.words)]))
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split("\n")[-2:]).strip()
            raise UserError(
                f"KenLM, which Riva reads the word LM with, refuses it: {cause} "
                "Give lm.arpa= a model of order 2 to 6, as lmplz writes them."
            ) from error
        self.trie, start = Trie(blank + 1, blank), self.lm.start(False)
        for index, spelling in enumerate(spellings.values()):
            self.trie.insert(spelling, index, self.lm.score(start, index)[1] + shift)
        self.trie.smear(SmearingMode.MAX)


@dataclass(frozen=True, eq=False)
class FlashlightSearch(Search):
    lexicon: _Lexicon
    values: SearchValues

    def best(self, log_probs: Sequence[Tensor]) -> list[Hypothesis]:
        lexicon, blank = self.lexicon, self.lexicon.blank
        options = LexiconDecoderOptions(
            beam_size=self.values.beam_size,
            lm_weight=self.values.lm_weight,
            word_score=self.values.insertion_bonus + self.values.lm_weight * lexicon.shift,
            unk_score=-math.inf,
            sil_score=0.0,
            log_add=False,
            criterion_type=CriterionType.CTC,
            **RIVA_PRUNING,
        )
        # A CTC model has no token for silence; between words it emits blanks.
        unknown = len(lexicon.words) - 1
        decoder = LexiconDecoder(
            options, lexicon.trie, lexicon.lm, blank, blank, unknown, [], False
        )
        return [self._decode(decoder, row.float().contiguous()) for row in log_probs]

    def _decode(self, decoder: LexiconDecoder, row: Tensor) -> Hypothesis:
        results = decoder.decode(row.data_ptr(), *row.shape) if len(row) else []
        if not results:
            return Hypothesis(torch.full((len(row),), self.lexicon.blank), [])
        # The decoder adds a frame at either end.
        path, ends = results[0].tokens[1:-1], results[0].words[1:-1]
        return Hypothesis(torch.tensor(path), list(self._words(path, ends)))

    def _words(self, path: Sequence[int], ends: Sequence[int]) -> Iterator[LexiconWord]:
        spoken: list[int] = []
        for frame, (label, index) in enumerate(zip(path, ends, strict=True)):
            if label != self.lexicon.blank:
                spoken.append(frame)
            if index >= 0:
                # The words of a boosted phrase share its frames evenly.
                words = self.lexicon.words[index].split(" ")
                for place, word in enumerate(words):
                    first, end = (n * len(spoken) // len(words) for n in (place, place + 1))
                    yield LexiconWord(word, slice(spoken[first], spoken[end - 1] + 1))
                spoken = []


def _lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8", newline="\n") as file:
        return [line.removesuffix("\n") for line in file]


def _as_one_word(phrase: str) -> str:
    return phrase.replace(" ", "▁")


def _boosted_entries(
    phrases: Sequence[Phrase], spellings: Spellings
) -> tuple[dict[str, float], Spellings]:
    """A phrase of several words is one more entry, so that its "of" is not favoured elsewhere."""
    boosts, entries = {}, {}
    for phrase in phrases:
        words = phrase.text.split()
        if phrase.weight and all(word in spellings for word in words):
            boosts[_as_one_word(phrase.text)] = _BOOST * phrase.weight
            entries[phrase.text] = [index for word in words for index in spellings[word]]
    return boosts, entries


def _write_boosted(source: Path, target: Path, boosts: Mapping[str, float]) -> float:
    """The library has no score for single words, so each n-gram that ends in one is raised.

    A word that the LM lacks starts from the probability of an unknown word. KenLM takes none above
    1, so to make room for strong boosts all are lowered, by the amount that is returned.
    """
    shift = max(0.0, max(boosts.values()) - _BOOST)

    def raised(entry: Entry) -> Entry:
        value, words, backoff = entry
        if not ((boost := boosts.get(words.rpartition(" ")[2], 0.0)) or shift):
            return entry
        usual = min(boost, _BOOST)
        return str(min(0.0, min(0.0, float(value) + usual) + boost - usual - shift)), words, backoff

    unigrams, sizes = read_unigrams(source), read_sizes(source)
    unknown = max(unigrams.get(_UNKNOWN, -math.inf), _LOWEST_UNKNOWN)
    new = [(str(unknown), word, "") for word in boosts if word not in unigrams]
    batches = (
        (order, [*map(raised, entries)])
        for order, entries in chain([(1, new)], read_entries(source))
    )
    write_entries(target, [sizes[0] + len(new), *sizes[1:]], batches)
    return shift
