import gzip

import pytest

from asrflow.base.errors import UserError
from asrflow.lm.arpa import perplexity, spell_tokens
from asrflow.lm.estimators import estimate_builtin
from asrflow.lm.own_arpa import arpa_words, check_word_model, copy_arpa
from tests.lm.ngrams import probability, random_sentences, read_arpa
from tests.support.export import ARPA
from tests.text.normalisers import normaliser


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.arpa", ARPA.encode()),
        ("windows.arpa", ARPA.replace("\n", "\r\n").encode("utf-8-sig")),
        ("commented.arpa", f"made by some tool\n\n{ARPA}\nthe end\n".encode()),
        ("spaces.arpa", ARPA.replace("\t", "  ").replace("\n\n", "\n").encode()),
        ("packed.arpa.gz", gzip.compress(ARPA.encode(), mtime=0)),
    ],
    ids=["plain", "windows", "commented", "spaces", "packed"],
)
def test_an_arpa_file_is_copied_in_plain_form(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    copy_arpa(tmp_path / name, tmp_path / "copy")
    assert arpa_words(tmp_path / name) == ["die", "brücke", "Café"]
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


def with_words(folder, words):
    unigrams = "".join(f"-1\t{word}\n" for word in ("<s>", "</s>", *words))
    text = f"\\data\\\nngram 1={len(words) + 2}\nngram 2=0\n\\1-grams:\n{unigrams}\\2-grams:\n"
    (folder / "own.arpa").write_text(text, encoding="utf-8")
    return folder / "own.arpa"


@pytest.mark.parametrize(
    "words",
    [
        spell_tokens(range(40)).split(" "),
        spell_tokens(range(4096)).split(" "),
        ["▁the", "s", "ing"],
        ["play", "##ing"],
        ["play@@", "ing"],
    ],
    ids=["nemo", "nemo, large", "sentencepiece", "wordpiece", "subword-nmt"],
)
def test_a_subword_model_is_named_as_the_wrong_kind(tmp_path, words):
    with pytest.raises(UserError, match=r"own.arpa is a subword LM"):
        check_word_model(with_words(tmp_path, words))


@pytest.mark.parametrize("words", [["a", "i", "the"], "今日はa", "abc"])
def test_short_words_are_not_taken_for_tokens(tmp_path, words):
    assert check_word_model(with_words(tmp_path, words)) is None


@pytest.mark.parametrize(
    ("old", "new", "message"), [("ngram 2=1\n", "", "order 1"), ("</s>", "ende", "no </s>")]
)
def test_what_kenlm_cannot_read_is_refused(tmp_path, old, new, message):
    (tmp_path / "own.arpa").write_text(ARPA.replace(old, new))
    with pytest.raises(UserError, match=message):
        check_word_model(tmp_path / "own.arpa")


def test_words_are_spelt_as_the_transcripts_are_unless_they_would_split(tmp_path):
    (tmp_path / "own").write_text(ARPA.replace("brücke", "Brücke").replace("Café", "E-Mail"))
    copy_arpa(tmp_path / "own", tmp_path / "copy", normaliser())
    assert (tmp_path / "copy").read_text() == ARPA.replace("Café", "E-Mail")


def test_words_that_differ_only_in_case_become_one_with_the_sum_of_their_probabilities(tmp_path):
    text = random_sentences(2000)
    cased = [(s.upper() if n % 5 == 0 else s.capitalize()) for n, s in enumerate(text)]
    for name, lines in (("plain", text), ("cased", cased)):
        (tmp_path / "text").write_text("\n".join(lines))
        estimate_builtin(tmp_path / "text", tmp_path / name, 3, [0])
    copy_arpa(tmp_path / "cased", tmp_path / "copy", normaliser())
    before, model = read_arpa(tmp_path / "cased"), read_arpa(tmp_path / "copy")
    assert model.keys() == read_arpa(tmp_path / "plain").keys()
    assert model["w0",][0] == pytest.approx(before["w0",][0] + before["W0",][0], rel=1e-4)
    vocabulary = [words for words in model if len(words) == 1]
    for context in [("<s>",), ("w0",), ("w1", "w0"), ("<s>", "w9")]:
        total = sum(probability(model, context + word) for word in vocabulary)
        assert total == pytest.approx(1, abs=1e-4)
    ours, ideal = (perplexity(tmp_path / n, random_sentences(200, 1)) for n in ("copy", "plain"))
    assert ours.value < 1.05 * ideal.value
