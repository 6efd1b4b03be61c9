import random
import unicodedata

import pytest

from asrflow.base import migrate
from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config
from asrflow.text.normalise import Normaliser
from asrflow.text.scripts import is_unspaced
from tests.text.normalisers import normaliser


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
    pieces += ["[noise]", "$", "%", "/", ":"]
    for _ in range(1000):
        once = normalise("".join(rng.choices(pieces, k=rng.randrange(12))))
        assert normalise(once) == once


@pytest.mark.parametrize("language", ["de", "hi", "ja"])
def test_no_letter_or_sign_of_real_text_is_lost(language, real_data):
    def letters(text):
        # Some lines type a vowel in two pieces, or a nukta out of order.
        text = text.replace("\u0905\u093e", "\u0906")
        return sorted(c for c in text if unicodedata.category(c)[0] in "LMN")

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


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("yes [noise] okay <unk>", "yes okay"),
        ("GOOD <COMMA> ALL", "good all"),
        ("<UNK> [disfluency] {breath} ++UM++ [SPEAKER_01]: [Räuspern] ja", "ja"),
        ("a[noise]b<sil>c (laughs) *coughs* (background noise) d", "a b c d"),
        ('[door slams] [inaudible 00:01:23] <font color="red">so</font>', "so"),
        ("（笑）はい[えー]", "はい"),
        ("the (old) man [who was here] (so [noise] it) *is*", "the old man who was here so it is"),
        ("[T]he dog[s] (like music) [1]", "the dogs like music 1"),
        ("<<Bonjour>> a<b and c>d C++ and C++", "bonjour a b and c d c++ and c++"),
        ("[今日は天気がいい]", "今日は天気がいい"),
    ],
)
def test_tags_are_no_words_and_words_in_brackets_are(written, expected):
    assert normaliser()(written) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"keep_characters": "<>"}, "ja <laugh> gut"),
        ({"keep_characters": "<>[]"}, "ja <laugh> [noise] gut"),
        ({"keep_characters": "<>", "replacements": [["[noise]", "<n>"]]}, "ja <laugh> <n> gut"),
        ({"remove_tags": False}, "ja laugh noise gut"),
        ({"remove_punctuation": False}, "ja gut."),
    ],
)
def test_tags_can_be_kept(changes, expected):
    assert normaliser(**changes)("Ja <laugh> [noise] gut.") == expected


@pytest.mark.parametrize(
    ("language", "written", "expected"),
    [
        ("hy", "Ինչո՞ւ ես գնում", "ինչու ես գնում"),
        (None, "Ո՛չ, այո՜ լավ", "ոչ այո լավ"),
        ("uz", "bog‘ va bogʻda", "bogʻ va bogʻda"),
        ("uz", "O'zbek ma’no ‘kino’ tog'", "oʻzbek maʼno kino togʻ"),
        ("he", 'ג׳ורג׳, צה"ל "שלום" ג\'ורג\'.', "ג׳ורג׳ צה״ל שלום ג׳ורג׳"),
        ("ca", "col.lecció COĿLEGI il·lusió", "col·lecció col·legi il·lusió"),
        ("fi", "EU:n kanta: ei", "eu:n kanta ei"),
        ("fa", "کتاب\u200cها، می\u200cروم", "کتاب\u200cها می\u200cروم"),
        ("my", "သူ၏ အိမ်။", "သူ၏ အိမ်"),
    ],
)
def test_marks_inside_words_stay_inside(language, written, expected):
    assert normaliser(language=language)(written) == expected


def test_a_users_rules_add_to_the_presets_and_come_first():
    rules = ["text.regex_replacements=[[Dr,doctor]]", "text.replacements=[['&',' n ']]"]
    normalise = Normaliser(compose_config(["text=en", *rules]).text)
    assert normalise("Dr & Mr. Li + $5") == "doctor n mister li plus five dollars"


def test_a_preset_whose_rules_stand_in_the_users_keys_still_serves():
    earlier = {
        "language": "en",
        "replacements": [["%", " percent "]],
        "regex_replacements": [
            [r"\$(\d+(?:[.,]\d+)*(?: [mb]illion)?)", r"\1 dollars"],
            [r"\bMr\b\.?", "mister"],
        ],
    }
    written, expected = (
        "Mr. Li: $5k, $2, 3%",
        "mister li five thousand dollars two dollars three percent",
    )
    stored = migrate.config({"text": earlier | {"numbers_to_words": "auto"}})["text"]
    assert normaliser("en", **stored)(written) == expected
