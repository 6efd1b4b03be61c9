"""The decoder that Riva serves with: flashlight's search over a lexicon and a word n-gram."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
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

from asrflow.acoustic.decoding.search import Hypothesis, LexiconWord, Search
from asrflow.acoustic.logs import native_logs
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.acoustic.settings import RIVA_PRUNING, SearchValues
from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.lm.arpa import Entry, read_entries, read_sizes, read_unigrams, write_entries
from asrflow.lm.own_arpa import arpa_words
from asrflow.text.boost import Phrase, weighted

# What a phrase of weight 1 adds to the LM's log10 probability.
_BOOST = 5.0
_UNKNOWN = "<unk>"
# Of a word that the LM lacks. That of <unk> is all such words', and some tools give it -99.
_NEW_WORD = -6.0
_NAMED_WORDS = 5

Spellings = dict[str, list[int]]


class FlashlightSearches:
    """Over the LM's words that the model can write. A phrase joins them only when boosted."""

    def __init__(self, model: CtcModel, arpa: Path, phrases: Sequence[Phrase] = ()) -> None:
        self._model, self._arpa, self._phrases = model, arpa, phrases
        words = sorted(arpa_words(arpa))
        self._spellings = {word: ids for word in words if (ids := model.spell(word))}
        if not self._spellings:
            raise UserError(
                f"the model can write none of the words of {arpa}. Give decoding=riva a word LM "
                "in the model's language and case."
            )
        if lost := [word for word in words if word not in self._spellings]:
            warn(
                f"the model cannot write {len(lost):,} of the LM's {len(words):,} words, such as "
                f"{', '.join(lost[:_NAMED_WORDS])}, so Riva's decoder never will."
            )
        # The one without boosting, and the last with it.
        self._lexicon = lru_cache(maxsize=2)(self._load)

    def choose(self, values: SearchValues) -> Search:
        return FlashlightSearch(self._lexicon(weighted(self._phrases, values.boost_weight)), values)

    def _load(self, phrases: Sequence[Phrase]) -> "_Lexicon":
        if not phrases:
            return _Lexicon(self._arpa, self._spellings, self._model.blank)
        # A phrase of several words is one more entry, so that its "of" is not favoured elsewhere.
        entries = {
            each.text: [n for word in each.text.split() for n in self._model.spell(word) or ()]
            for each in phrases
        }
        boosts = {_as_one_word(each.text): _BOOST * each.weight for each in phrases}
        with tempfile.TemporaryDirectory(prefix="asrflow-riva-") as folder:
            shift = _write_boosted(self._arpa, arpa := Path(folder) / "boosted.arpa", boosts)
            return _Lexicon(arpa, self._spellings | entries, self._model.blank, shift)


class _Lexicon:
    def __init__(self, arpa: Path, spellings: Spellings, blank: int, shift: float = 0.0) -> None:
        """Every log-probability in `arpa` is `shift` below what it stands for."""
        self.blank, self.words, self.shift = blank, [*spellings, _UNKNOWN], shift
        try:
            with native_logs():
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


def _as_one_word(phrase: str) -> str:
    return phrase.replace(" ", "▁")


def _write_boosted(source: Path, target: Path, boosts: Mapping[str, float]) -> float:
    """The library has no score for single words, so each n-gram that ends in one is raised.

    KenLM takes no probability above 1, so to make room for strong boosts all are lowered, by the
    amount that is returned.
    """
    shift = max(0.0, max(boosts.values()) - _BOOST)

    def raised(entry: Entry) -> Entry:
        value, words, backoff = entry
        if not ((boost := boosts.get(words.rpartition(" ")[2], 0.0)) or shift):
            return entry
        usual = min(boost, _BOOST)
        return str(min(0.0, min(0.0, float(value) + usual) + boost - usual - shift)), words, backoff

    unigrams, sizes = read_unigrams(source), read_sizes(source)
    # Even to be in the lexicon is a boost, so a new word fades out as its weight nears 0.
    new = [
        (str(_NEW_WORD + 2 * math.log10(min(1, boost / _BOOST))), word, "")
        for word, boost in boosts.items()
        if word not in unigrams
    ]
    batches = (
        (order, [*map(raised, entries)])
        for order, entries in chain([(1, new)], read_entries(source))
    )
    write_entries(target, [sizes[0] + len(new), *sizes[1:]], batches)
    return shift
