import gzip

import pytest

from asrflow.base.errors import UserError
from asrflow.export.riva.lexicon import copy_arpa, write_lexicon
from tests.support.export import ARPA


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.arpa", ARPA.encode()),
        ("windows.arpa", ARPA.replace("\n", "\r\n").encode("utf-8-sig")),
        ("commented.arpa", f"made by some tool\n\n{ARPA}\nthe end\n".encode()),
        ("packed.arpa.gz", gzip.compress(ARPA.encode(), mtime=0)),
    ],
    ids=["plain", "windows", "commented", "packed"],
)
def test_an_arpa_file_is_copied_in_plain_form(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert copy_arpa(tmp_path / name, tmp_path / "copy") == ["die", "brücke", "Café"]
    assert (tmp_path / "copy").read_bytes() == ARPA.encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no .data. line"),
        (b"die\nbruecke\n", "no .data. line"),
        (b"mmap lm http://kheafield.com/code\n\0\xff\x80", "binary format"),
        (ARPA.encode("latin-1"), "UTF-8"),
        (ARPA.removesuffix("\\end\\\n").encode(), "cut short"),
        (ARPA.replace("ngram 2=1", "ngram 2=5").encode(), "promises 5 2-grams and holds 1"),
        (ARPA.replace("-0.7\tdie", "-0,7\tdie").encode(), "line 9: expected a log-probability"),
    ],
    ids=["empty", "word list", "binary", "latin-1", "cut", "count", "comma"],
)
def test_a_bad_arpa_file_is_named(tmp_path, content, message):
    (tmp_path / "bad.arpa").write_bytes(content)
    with pytest.raises(UserError, match=f"bad.arpa.*{message}"):
        copy_arpa(tmp_path / "bad.arpa", tmp_path / "copy")


def test_the_word_list_and_lexicon_hold_the_same_words(tmp_path):
    spellings = {"die": [0], "diese": [0, 1, 2]}
    lexicon = write_lexicon(tmp_path, ["diese", "Café", "die"], spellings.get, ["▁die", "s", "e"])
    assert (tmp_path / "words.txt").read_text() == "die\ndiese\n"
    assert (tmp_path / "lexicon.txt").read_text() == "die\t▁die\ndiese\t▁die s e\n"
    assert lexicon.left_out == ["Café"]
