import unicodedata

import pytest

from asrflow.base import migrate
from tests.text.normalisers import normaliser, preset

# The form that is kept, and another encoding of it.
SAME = [
    ("fa", "\u06a9\u06cc\u0641", "\u0643\u064a\u0640\u0640\u0641"),
    ("fa", "\u0639\u0644\u06cc", "\u0639\u0644\u0649"),
    ("fa", "\u06a9\u0644\u0627\u0647", "\ufedb\ufefc\ufee9"),
    ("fa", "\u0646\u0647\u0654", "\u0646\u06c0"),
    ("fa", "\u0645\u06cc\u200c\u0631\u0648", "\u0645\u06cc\u200c\u200c\u0631\u0648\u200c"),
    ("fa", "1/2/3", "۱/٢/3"),
    ("ur", "\u06a9\u06c1\u06cc", "\u0643\u0647\u064a"),
    ("ar", "\u0643\u064a\u0641", "\u06a9\u06cc\u0641"),
    ("ro", "știință", "Ştiinţă"),
    ("tr", "şu", "șu"),
    ("hi", "\u091c\u093c\u093f", "\u095b\u093f"),
    ("hi", "\u091c\u093c\u093f", "\u091c\u093f\u093c"),
    ("ml", "\u0d05\u0d35\u0d7b", "\u0d05\u0d35\u0d28\u0d4d\u200d"),
    ("bn", "\u09b8\u09ce", "\u09b8\u09a4\u09cd\u200d"),
    ("th", "\u0e19\u0e49\u0e33", "\u0e19\u0e4d\u0e49\u0e32"),
    ("th", "\u0e17\u0e33", "\u0e17\u0e4d\u0e32"),
    ("uk", "м'яч", "мʼяч"),
    ("haw", "hawaiʻi", "Hawai'i"),
    ("nl", "ijs", "Ĳs"),
    ("ca", "col·legi", "coŀlegi"),
    (None, "office ok ガ 日", "oﬃce ＯＫ ｶﾞ \u2f47"),
]
APART = [
    ("ar", "\u064a \u0649 \u0647 \u0629"),
    ("ur", "\u06c1 \u06be \u06cc \u06d2"),
    ("ps", "\u064a \u06cc \u06d0 \u06cd"),
    ("ug", "\u064a \u0649"),
    ("hi", "\u091c \u091c\u093c"),
    ("is", "ð"),
    ("uz", "oʻ maʼno"),
    (None, "\u0643 \u06a9 \u064a \u06cc ş ș œ æ ß"),
]


@pytest.mark.parametrize(("language", "kept", "other"), SAME)
@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_encodings_of_a_letter_are_one(language, kept, other, form):
    normalise = normaliser(language=language, unicode_form=form)
    assert normalise(other) == normalise(kept) == unicodedata.normalize(form, kept)


@pytest.mark.parametrize(("language", "letters"), APART)
def test_letters_that_a_language_tells_apart_stay_apart(language, letters):
    assert normaliser(language=language)(letters) == letters


def test_a_model_that_learnt_other_encodings_is_given_text_in_those():
    stored = preset("default").model_dump(exclude={"unify_letters"}) | {"language": "ro"}
    assert normaliser(**migrate.config({"text": stored})["text"])("şi") == "şi"
