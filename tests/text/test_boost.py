"""The file of boosted phrases."""

import gzip

import pytest

from asrflow.base.errors import UserError
from asrflow.text import boost
from asrflow.text.boost import Phrase, read_boost, words_of

CLEAN = "Zoë\nBank of America\t2.5\nBoeing 747\n"
PHRASES = [Phrase("bank of america", 2.5), Phrase("boeing 747", 1.5), Phrase("zoë", 1.5)]


def read(tmp_path, content):
    path = tmp_path / "boost.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_boost(path, str.lower, 1.5)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(CLEAN.encode("utf-8-sig"), mtime=0),
        "# names\nPhrase\tWeight\n\n" + CLEAN + "\t\nZOË\t0.5\nzoë",
        "```\n" + CLEAN.replace("2.5", "2.5E+00") + "```",
        'Zoë\t\n"Bank of America"\t"2,5"\t\n Boeing 747 \t',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_ones_phrases(tmp_path, content):
    assert read(tmp_path, content) == PHRASES
    assert words_of(PHRASES) == ["747", "america", "bank", "boeing", "of", "zoë"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nZoë,2", "line 2 .*put a tab"),
        ("Zoë;2,5", "put a tab"),
        ("Zoë    20", "put a tab"),
        ("Zoë 2\nAnna 1.5", "every line .* put a tab"),
        ("Zoë, Anna, Bo", "reads as a list"),
        ("Names\nword\tweight", "any title above it"),
        ("\t2", "has to come first"),
        ("Zoë\thigh", "only a weight"),
        ("Zoë\t-1", "0 or more"),
        ("Zoë\tnan", "only a weight"),
        ("Zoë\t1\t2", "only a weight"),
        ("Zoë\t101", "highest weight is 100"),
        ("word " * 50, "200 characters"),
        ("Zoë".encode("latin-1"), "not UTF-8"),
        ("\n# nothing\n", "no phrase"),
        ("a\n" * 6, "over 5 phrases"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(boost, "MOST_PHRASES", 5)
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)
