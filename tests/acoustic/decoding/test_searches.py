"""The flashlight search and the boosting tree, on made-up log-probabilities."""

import pytest
import torch

from asrflow.acoustic.decoding.ctc import CtcRecogniser
from asrflow.acoustic.decoding.flashlight import FlashlightSearches
from asrflow.acoustic.decoding.search import Hypothesis
from asrflow.acoustic.logs import library_logs_to
from asrflow.acoustic.settings import SearchValues
from asrflow.base.errors import UserError
from asrflow.lm.estimators import estimate_builtin
from asrflow.text.boost import Phrase

PIECES = [*"▁abcehiklnotu", "_"]
VALUES = SearchValues(1.0, 0.0, 32)
BOOSTED = SearchValues(1.0, 0.0, 32, boost_weight=1.0)


class Letters:
    """In a model's place."""

    pieces, blank, device = PIECES[:-1], len(PIECES) - 1, torch.device("cpu")

    def spell(self, word):
        return [*map(PIECES.index, f"▁{word}")] if set(word) <= set(PIECES) else None

    def text(self, ids):
        return "".join(PIECES[index] for index in ids).replace("▁", " ").strip()


def spoken(frames):
    """A frame is a piece, or two of which the first is a little likelier."""
    scores = torch.full((len(frames := frames.split()), len(PIECES)), -12.0)
    for row, pieces in zip(scores, frames, strict=True):
        for rank, piece in enumerate(pieces):
            row[PIECES.index(piece)] = -0.5 * rank
    return scores.log_softmax(-1)


def text(search, frames):
    return CtcRecogniser(Letters()).texts([spoken(frames)], search)[0]


@pytest.fixture
def arpa(tmp_path):
    (tmp_path / "text").write_text("the cat\n" * 6 + "the cut\nall\nthe\nThe\n")
    estimate_builtin(tmp_path / "text", tmp_path / "words.arpa", 3, [0])
    return tmp_path / "words.arpa"


def test_flashlight_writes_the_lexicons_words_as_the_lm_weighs_them(arpa, tmp_path, capfd):
    with library_logs_to(tmp_path / "log"):
        searches = FlashlightSearches(Letters(), arpa)
        search = searches.choose(VALUES)
    [said] = capfd.readouterr().err.strip().splitlines()
    assert "cannot write 1 of the LM's 5 words, such as The," in said
    frames = "▁ t h e _ _ ▁ c ua t _"
    assert text(searches.choose(SearchValues(0, 0, 32)), frames) == "the cut"
    assert text(search, frames) == "the cat"
    assert text(search, "▁ ba l l") == "all"
    assert text(search, "_ _") == ""
    joined = Hypothesis.joined(search.best([spoken("_ ▁ a l _ l _"), spoken(frames)]))
    assert joined.words == [("all", slice(1, 6)), ("the", slice(7, 11)), ("cat", slice(13, 17))]


@pytest.mark.parametrize(
    ("phrase", "frames", "plain", "boosted"),
    [
        (Phrase("cut", 1), "▁ t h e ▁ c ua t", "the cat", "the cut"),
        (Phrase("kit", 1), "▁ t h e ▁ kc i t", "the cat", "the kit"),
        (Phrase("kit", 0.01), "▁ t h e ▁ kc ia t", "the cat", "the cat"),
        (Phrase("kit", 1), "▁ t h e ▁ ck ai t", "the cat", "the cat"),
        (Phrase("kit", 2), "▁ t h e ▁ ck ai t", "the cat", "the kit"),
        (Phrase("kit", 2), "▁ t h e ▁ c ua t", "the cat", "the cat"),
        (Phrase("kot all", 1), "▁ ck ao t ▁ a l _ l", "cat all", "kot all"),
        (Phrase("kot all", 1), "▁ ck ao t", "cat", "cat"),
    ],
)
def test_flashlight_boosts_known_words_new_words_and_phrases(arpa, phrase, frames, plain, boosted):
    searches = FlashlightSearches(Letters(), arpa, [phrase])
    found = [text(searches.choose(values), frames) for values in (VALUES, BOOSTED)]
    assert found == [plain, boosted]


def test_an_lm_that_kenlm_refuses_is_explained(arpa):
    arpa.write_text("\\data\\\nngram 1=1\n\n\\1-grams:\n-1\tthe\n\n\\end\\\n")
    with pytest.raises(UserError, match=r"KenLM.*at least a bigram.*order 2 to 6"):
        FlashlightSearches(Letters(), arpa).choose(VALUES)


def test_the_boosting_tree_favours_whole_phrases_by_their_weight():
    from asrflow.acoustic.decoding.beam import BeamSearches

    def boosted(frames, **weights):
        phrases = [Phrase(name.replace("_", " "), weight) for name, weight in weights.items()]
        return text(BeamSearches(Letters(), None, phrases).choose(SearchValues(0, 0, 8, 1)), frames)

    assert boosted("▁ ck aio t", kit=1) == "kit"
    assert boosted("▁ ck aio t", kit=0.01) == boosted("▁ ck aio t", kit=0) == "cat"
    assert boosted("▁ ck aio t", kit=1, kot=2) == "kot"
    assert boosted("▁ ck ai t ▁ o n", kit_on=1) == "kit on"
    assert boosted("▁ ck ai t ▁ a n", kit_on=1) == "cat an"
    assert boosted("▁ ck ai t", kit_on=1) == "cat"
