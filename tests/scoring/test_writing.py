"""What a model writes and its reference does not have is no error."""

import pytest

from asrflow.config.compose import shipped_values
from asrflow.io.rows import Row
from asrflow.scoring.writing import Rewriter
from asrflow.text.settings import TextSettings

CASED = {"lower_case": False, "keep_characters": ".,?"}


def rewritten(reference, text, has_learnt=False, **changes):
    settings = TextSettings(**shipped_values("text/default")["text"] | changes)
    return Rewriter(settings, has_learnt)([Row("", 0.0, 1.0, reference, {})], [text])[0]


@pytest.mark.parametrize("has_learnt", [False, True])
@pytest.mark.parametrize(
    ("reference", "text", "changes"),
    [
        ("yes it's well known", "Yes, it's well-known.", {}),
        ("he has twenty one dogs", "He has 21 dogs.", {}),
        ("er hat einundzwanzig hunde", "Er hat 21 Hunde.", {}),
        ("three five one", "351", {"language": "en"}),
        ("in nineteen ninety", "In 1990", {"language": "en", "numbers_to_words": False}),
        ("room 12", "Room 12.", {}),
        ("yes it is", "Yes, it is.", CASED),
        ("Yes it is", "Yes, it is.", CASED),
        ("yes, it is.", "Yes, it is.", CASED),
        ("YES IT IS", "Yes, it is.", CASED),
    ],
)
def test_the_same_words_are_no_error(reference, text, changes, has_learnt):
    assert rewritten(reference, text, has_learnt, **changes) == reference


def test_errors_stay_errors():
    assert rewritten("Yes, it is.", "yes it is?", **CASED) == "yes it is?"
    assert rewritten("twenty one dogs", "22 dogs") == "twenty two dogs"
    assert rewritten("seven dogs", "6 dogs") == "6 dogs"
    assert rewritten("a dog", "a ⁇ dog", has_learnt=True) == "a ⁇ dog"


def test_a_users_rule_is_not_applied_to_what_has_learnt_it():
    rule = {"replacements": [("a", "aa")]}
    assert rewritten("baal", "Bal.", **rule) == rewritten("baal", "Baal.", True, **rule) == "baal"
