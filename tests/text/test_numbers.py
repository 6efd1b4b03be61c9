import random
import subprocess
import sys

import pytest
from num2words import CONVERTER_CLASSES
from unicode_rbnf import RbnfEngine

from asrflow.text.numbers.notation import Notation
from asrflow.text.numbers.words import number_words
from asrflow.text.unspelt import UnspeltNumbers
from tests.text.normalisers import for_language, normaliser, settings

SPELT = {
    "en": {
        "$5k": "five thousand dollars",
        "$5.50": "five dollars fifty cents",
        "£1": "one pound",
        "£1.01, €0.50, $2.00": "one pound one penny fifty cents two dollars",
        "$1.5bn or $2 million": "one point five billion dollars or two million dollars",
        "-$5": "minus five dollars",
        "$5-$10": "five to ten dollars",
        "version 2.10": "version two point ten",
        "2.10 or .5": "two point one zero or point five",
        "1.2.3": "one point two point three",
        "1/2": "one half",
        "1 3/4 or 2½": "one and three quarters or two and a half",
        "24/7": "twenty four seven",
        "the 1990s": "the nineteen nineties",
        "the '80s and 2010s": "the eighties and twenty tens",
        "10:30, 9:05, 9:00, 9:00 pm": "ten thirty nine oh five nine o'clock nine pm",
        "10-15% won 3-2": "ten to fifteen percent won three two",
        "COVID-19, -1°, 5 - 3": "covid nineteen minus one degree five three",
        "10 000, 1,00,000": "ten thousand one hundred thousand",
        "101 in 1984, 1,2,3": "one hundred and one in nineteen eighty four one two three",
        "007 5km 1,000th": "zero zero seven five km one thousandth",
        "1" + "0" * 15: "one" + " zero" * 15,
    },
    "en-IN": {"₹1,50,000": "one lakh fifty thousand rupees"},
    "de": {
        "10 000 Menschen": "zehntausend menschen",
        "−5 °C": "minus fünf grad celsius",
        "1 € und 5,50 €": "ein euro und fünf euro fünfzig cent",
        "am 3. Mai um 14.30 Uhr": "am dritten mai um vierzehn uhr dreißig",
        "Er ist 30. Dann": "er ist dreißig dann",
        "die 1990er": "die neunzehnhundertneunziger",
        "Nr.5, Version 2.10": "nummer fünf version zwei punkt zehn",
        "101000, 1,000,000": "einhunderteintausend eine million",
        "030 100 200": "null drei null einhundert zweihundert",
    },
    "de-CH": {"1’000.5 oder 2,5": "eintausend komma fünf oder zwei komma fünf"},
    "es": {
        "2,5 y 21 €, la 1ª": "dos coma cinco y veintiún euros la primera",
        "1 y 200 libros": "uno y doscientos libros",
    },
    "es-MX": {"1,500 pesos": "mil quinientos pesos", "2.5": "dos punto cinco"},
    "fr": {"la 1re à 21h30": "la première à vingt et une heures trente"},
    "it": {
        "costa 2,5 euro": "costa due virgola cinque euro",
        "118, 10-15, 10%": "centodiciotto dieci quindici dieci percento",
    },
    "tr": {"oran 3,14 oldu": "oran üç virgül on dört oldu", "%5": "yüzde beş"},
    "ru": {"-2 °C, 5%, 1,5": "минус два градуса цельсия пять процентов одна целая пять десятых"},
    "pl": {"-3,05": "minus trzy przecinek zero pięć", "2 €": "dwa euro"},
    "sv": {"1040": "ettusenfyrtio"},
    "vi": {"3,05": "ba phẩy không năm", "-3": "âm ba"},
    "fa": {"۳٫۰۵": "سه ممیز صفر پنج", "۱٬۰۰۰": "هزار"},
    "hi": {"१,००,०००": "एक लाख"},
    "bn": {"২৫": "পঁচিশ"},
    "ja": {"-3.05と１０００円": "マイナス三点零五と千円", "2人と3本を1つ": "二人と三本を一つ"},
    "zh": {
        "2024年涨50%到3.05": "二零二四年涨百分之五十到三点零五",
        "买2本书和12个，第2天是2月2日": "买两本书和十二个第二天是二月二日",
        "2000元或22000或120000的2年级": "两千元或两万两千或十二万的二年级",
    },
    "zh-TW": {"2個": "兩個"},
    "ko": {
        "사과 3개, 2시에 20 명": "사과 세 개 두 시에 스무 명",
        "3개월 5분, 제2 시간, 100명": "삼 개월 오 분 제 이 시간 백 명",
    },
}
AS_WRITTEN = {
    "en": [
        "12/25/2020",
        "5/10",
        "2020-01-15",
        "555-1234",
        "20-5",
        "10 -15",
        "12 500",
        "2,5",
        "10²",
        "$5x",
    ],
    "de": ["3.10.2020", "1/2", "2.5", "3:2", "3. mai", "1 katze"],
    "it": ["$5", "1°", "1 casa"],
    "es": ["21 libros", "200 casas"],
    "fr": ["1 maison"],
    "pt": ["2 casas"],
    "hu": ["12 ház"],
    "pl": ["2 książki", "od 5 lat"],
    "he": ["3 ספרים"],
    "ko": ["3번", "2-3개", "6월"],
    "tr": ["2-100", "3. sınıf"],
    "ru": ["5-й", "2 книги", "из 5 книг", "5 мая", "в 1990 году"],
    "az": ["11000"],
    "bn": ["-3"],
    "ja": ["10:30"],
    "uz": ["25", "-2,5"],
    None: ["25", "-5", "−5", "1/2", ".5", "٣٫٥"],
}
LANGUAGES = sorted({*CONVERTER_CLASSES, *RbnfEngine.get_supported_languages()})


@pytest.mark.parametrize("language", SPELT)
def test_numbers_are_read_as_they_are_said(language):
    for written, expected in SPELT[language].items():
        assert for_language(language)(written) == expected


@pytest.mark.parametrize("language", AS_WRITTEN)
def test_what_cannot_be_spelt_stays_as_written_and_is_counted(language):
    for written in AS_WRITTEN[language]:
        assert for_language(language)(f"a {written}, b") == f"a {written} b"
        assert UnspeltNumbers(settings()).add(f"a {written} b")


@pytest.mark.parametrize("written", ["上2层", "要2-3个"])
def test_a_chinese_two_with_both_readings_stays(written):
    assert for_language("zh")(written) == written


def test_a_sign_with_no_word_is_counted_beside_its_spelt_number():
    assert UnspeltNumbers(settings()).add(for_language("ru")("5 ₽")) == ["₽"]
    assert for_language("ru")("5 ₽") == "пять ₽"


def test_digits_that_were_asked_for_stay_and_are_not_counted():
    normalised = normaliser("en", numbers_to_words=False)("$5.50, £1 or 5%")
    assert normalised == "5.50 dollars one pound or 5 percent"
    assert not UnspeltNumbers(settings(numbers_to_words=False)).add(normalised)


def test_compatibility_forms_do_not_join_digits():
    assert normaliser(unicode_form="NFKC")("10² 1½") == "10^2 1 1⁄2"


def sample_numbers(rng, point):
    """Mostly zeros and ones, since spellers lose those. No two have the same value."""
    wholes = {0, 1, 2, 10, 11, 20, 21, 100, 101, *rng.sample(range(1000), 8)}
    for power in (3, 4, 5, 6, 9, 12):
        wholes |= {first * 10**power + last for first in (1, 2) for last in (0, 1)}
    wholes |= {11_000, 101_000, 101_001, 101 * 10**6, 10**8 + 1}
    wholes |= {int("".join(rng.choices("00129", k=rng.randrange(3, 18)))) for _ in range(12)}
    decimals = ["5", "05", "14", "005", str(rng.randrange(1001, 9999, 2))]
    fractions = [f"{whole}{point}{part}" for whole in (0, 3) for part in decimals]
    return [*map(str, sorted(wholes)), *fractions, "3", "-3", f"-3{point}5", "014"]


def test_in_no_language_is_a_number_dropped_or_given_the_words_of_another():
    rng, spelt, total = random.Random(0), 0, 0
    for language in filter(number_words, LANGUAGES):
        normalise, meanings = for_language(language), {}
        for written in sample_numbers(rng, Notation(number_words(language).locale).point):
            words = normalise(written)
            assert meanings.setdefault(words, written) == written, (language, words)
            is_spelt = bool(words) and not UnspeltNumbers(settings()).may_be_in(words)
            assert is_spelt or words == written, (language, written, words)
            assert is_spelt or not (written.isdigit() and len(written) <= 3), (language, written)
            spelt, total = spelt + is_spelt, total + 1
    assert spelt > 0.95 * total
    assert all(map(number_words, CONVERTER_CLASSES))


def test_very_long_numbers_lose_no_digit():
    assert for_language("en")("9" * 5000).split() == ["nine"] * 5000
    assert for_language("de")("1" + " 000" * 2000 + " €").split().count("null") == 6000


def test_text_without_digits_loads_no_number_library():
    program = (
        "import sys; from asrflow.text.normalise import Normaliser, TextSettings\n"
        "Normaliser(TextSettings.model_validate_json(sys.argv[1]))('Kein [Wort] hier.')\n"
        "sys.exit(bool({'babel', 'num2words', 'unicode_rbnf'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program, settings("de").model_dump_json()], check=True)
