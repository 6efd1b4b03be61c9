import pytest

from asrflow.base.errors import UserError
from asrflow.text import written
from asrflow.text.subtitles import Word
from asrflow.text.written import WrittenForm, rewrite_words

RULES = {
    "one hundred and five": "105",
    "twenty five kilograms": "25 kg",
    "twenty five": "25",
    "may fifth": "may 5",
    "twenty": "20",
    "二十五": "25",
}


def convert(text):
    for spoken, form in RULES.items():
        text = text.replace(spoken, form)
    return text


def timed(texts):
    """Word n lasts from n to n + 0.5."""
    return [Word(text, n, n + 0.5, 1 - n / 1000) for n, text in enumerate(texts)]


def spans(words):
    return [(word.word, word.start, word.end) for word in words]


@pytest.mark.parametrize(
    ("spoken", "expected"),
    [
        ("", []),
        ("no number", [("no", 0, 0.5), ("number", 1, 1.5)]),
        ("one hundred and five and twenty", [("105", 0, 3.5), ("and", 4, 4.5), ("20", 5, 5.5)]),
        ("twenty twenty five", [("20", 0, 0.5), ("25", 1, 2.5)]),
        ("twenty five kilograms each", [("25", 0, 1.25), ("kg", 1.25, 2.5), ("each", 3, 3.5)]),
        ("may fifth then", [("may", 0, 0.5), ("5", 1, 1.5), ("then", 2, 2.5)]),
    ],
)
def test_a_number_takes_the_time_of_its_words(spoken, expected):
    assert spans(rewrite_words(timed(spoken.split()), convert)) == expected


def test_a_script_without_spaces():
    found = rewrite_words(timed("有二十五个"), convert, space="")
    assert spans(found) == [("有", 0, 0.5), ("25", 1, 3.5), ("个", 4, 4.5)]
    assert found[1].confidence == 0.997


def test_long_speech_is_converted_in_parts_that_end_at_its_longest_pauses():
    words = [
        Word(text, 2 * n + start, 2 * n + start + 0.5, 1)
        for n in range(100)
        for text, start in (("twenty", 0), ("five", 0.6))
    ]
    asked = []
    found = rewrite_words(words, lambda text: asked.append(text) or convert(text))
    assert spans(found) == [("25", 2 * n, pytest.approx(2 * n + 1.1)) for n in range(100)]
    assert max(len(text.split()) for text in asked) <= 40
    apart = [Word("twenty", 0, 1, 1), Word("five", 3, 4, 1)]
    assert [word.word for word in rewrite_words(apart, convert)] == ["20", "five"]


@pytest.mark.parametrize(
    ("language", "message"),
    [
        (None, "needs text.language"),
        ("fi", "no grammars for fi"),
        ("de-AT", r"pip install .*\[written\]"),
    ],
)
def test_what_is_missing_is_named(language, message, tmp_path, monkeypatch):
    monkeypatch.setattr(written, "PACKAGE", "not-installed")
    with pytest.raises(UserError, match=message):
        WrittenForm(language, tmp_path)
