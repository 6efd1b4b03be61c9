import random
import unicodedata
from functools import cache

import pytest

from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config
from asrflow.text.normalise import Normaliser
from asrflow.text.scripts import is_unspaced
from asrflow.text.settings import TextSettings


@cache
def preset(name):
    return compose_config([f"text={name}"]).text


def normaliser(name="default", **changes):
    return Normaliser(TextSettings.model_validate(preset(name).model_dump() | changes))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Größe, STRAẞE & Café!", "größe straße & café"),
        ("Gro\u0308ße", "größe"),
        ("हिन्दी में क्षमा।", "हिन्दी में क्षमा"),
        ("Ο ΔΡΌΜΟΣ; δρόμος.", "ο δρόμος δρόμος"),
        ("می\u200cخواهم، \u200f بروم؟", "می\u200cخواهم بروم"),
        ("‘Don’t,’ l'été said the dogs' owner", "don't l'été said the dogs owner"),
        ("İstanbul", "istanbul"),
        ("がっこう、コーヒー。人々", "がっこうコーヒー人々"),
        ("col·lecció", "col·lecció"),
        ("Nord-Süd/Ost\u00a0a\tb\nSil\u00adbe", "nord süd ost a b silbe"),
        ("3,5 % von 20 €.", "3,5 % von 20 €"),
        ("♪ … ❤️ \u2581", ""),
    ],
)
def test_the_default_is_safe_for_any_script(written, expected):
    assert normaliser()(written) == expected


@pytest.mark.parametrize(
    ("name", "written", "expected"),
    [
        ("de", "Z. B. 21 % von 1.000 €", "zum beispiel einundzwanzig prozent von eintausend euro"),
        ("de", "1984 waren es 3,5.", "neunzehnhundertvierundachtzig waren es drei komma fünf"),
        ("de", "A4 und 007", "a vier und null null sieben"),
        ("en", "Mr. Li paid $1,200", "mister li paid one thousand two hundred dollars"),
        ("en", "The 21st is 2.5% off", "the twenty first is two point five percent off"),
        ("es", "¿Tiene 15 años, Sr. Peña?", "tiene quince años señor peña"),
        ("fr", "L’œuf : 2 000 € le 1er", "l'œuf deux mille euros le premier"),
        ("ja", "ｶﾞｯｺｳ は、２５％！", "ガッコウは二十五パーセント"),
        ("zh", "你好， 世界！ＯＫ", "你好世界ok"),
    ],
)
def test_presets(name, written, expected):
    assert normaliser(name)(written) == expected


@pytest.mark.parametrize(
    ("changes", "written", "expected"),
    [
        ({"lower_case": False, "remove_punctuation": False}, "Ja,  Gut!", "Ja, Gut!"),
        ({"keep_characters": "-]^"}, "E-Mail, ja", "e-mail ja"),
        ({"replacements": [["ß", "ss"], ["ss", "s"]]}, "Maß", "mas"),
        ({"regex_replacements": [[r"\[\w+\]", ""]]}, "ja [noise] gut", "ja gut"),
        ({"language": "de"}, "2", "zwei"),
        ({"language": "de", "numbers_to_words": False}, "2", "2"),
        ({"language": "xx"}, "2", "2"),
        ({"language": "tr"}, "ILIK İz", "ılık iz"),
        ({"unicode_form": "NFD"}, "ö", "o\u0308"),
        ({"alphabet": "acefö", "fold_accents": True}, "Café öñ", "cafe öñ"),
    ],
)
def test_settings(changes, written, expected):
    assert normaliser(**changes)(written) == expected


@pytest.mark.parametrize("name", ["default", "de", "en", "es", "fr", "ja", "zh"])
def test_normalising_twice_changes_nothing(name):
    rng, normalise = random.Random(0), normaliser(name)
    pieces = [*"aZßİΣ'’-.,!  \t019語かｶ", "\u0308", "\u200c", "\u200b", "ि", "9" * 40, "٣"]
    for _ in range(1000):
        once = normalise("".join(rng.choices(pieces, k=rng.randrange(12))))
        assert normalise(once) == once


@pytest.mark.parametrize("language", ["de", "hi", "ja"])
def test_no_letter_or_sign_of_real_text_is_lost(language, real_data):
    def letters(text):
        return [c for c in text if unicodedata.category(c)[0] in "LMN"]

    normalise = normaliser()
    text = (real_data / "text" / f"{language}_commonvoice.txt").read_text(encoding="utf-8")
    for line in text.splitlines()[:3000]:
        assert letters(normalise(line)) == letters(unicodedata.normalize("NFC", line.lower()))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("text.language=German", "language code"),
        ("text.numbers_to_words=true", "needs a text.language"),
        ("text.fold_accents=true", "needs text.alphabet"),
        ("text.regex_replacements=[['(','x']]", "cannot replace"),
    ],
)
def test_bad_settings_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        compose_config([override])


def test_unspaced_scripts_are_known_by_language_or_by_letters():
    assert is_unspaced("zh-TW", "")
    assert is_unspaced(None, "aかきく語")
    assert is_unspaced(None, "กขค")
    assert not is_unspaced(None, "abc語")
    assert not is_unspaced("ko", "한국")
    assert not is_unspaced(None, "")
