import io
import shutil
from collections import Counter

import numpy as np
import pytest

from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config
from asrflow.lm.arpa import perplexity, read_sizes, spell_tokens
from asrflow.lm.building import choose_pruning, read_sentences, spell_words
from asrflow.lm.counting import count_ngrams
from asrflow.lm.estimators import choose_estimator, estimate_builtin, estimate_lmplz
from asrflow.lm.held_out import HeldOut
from asrflow.lm.kneser_ney import discounts
from tests.lm.ngrams import probability, random_sentences, read_arpa


@pytest.fixture
def build(tmp_path):
    def build(sentences, order, prune=(0,), estimate=estimate_builtin):
        text, arpa = tmp_path / "text.txt", tmp_path / f"{estimate.__name__}.arpa"
        text.write_text("".join(f"{sentence}\n" for sentence in sentences), encoding="utf-8")
        estimate(text, arpa, order, prune)
        return arpa

    return build


def test_worked_example(build):
    arpa = build(["a b", "a b", "b"], order=2)
    model = read_arpa(arpa)
    # a, b and </s> follow 1, 2 and 1 different words. With no count of 3 the discounts fall back
    # to 0.5, 1 and 1.5, which leaves 2 of 4 to be shared by the four words.
    unigrams = {"a": 0.5 / 4 + 1 / 8, "b": 1 / 4 + 1 / 8, "</s>": 0.5 / 4 + 1 / 8, "<unk>": 1 / 8}
    # The bigrams' counts are 2, 1, 2 and 3, so Y = 1/5 and the discounts are 0.2, 1.7 and 3.
    backoffs = {"<s>": (1.7 + 0.2) / 3, "a": 1.7 / 2, "b": 3 / 3}
    bigrams = {
        ("<s>", "a"): 0.3 / 3 + backoffs["<s>"] * unigrams["a"],
        ("<s>", "b"): 0.8 / 3 + backoffs["<s>"] * unigrams["b"],
        ("a", "b"): 0.3 / 2 + backoffs["a"] * unigrams["b"],
        ("b", "</s>"): 0 / 3 + backoffs["b"] * unigrams["</s>"],
    }
    expected = {("<s>",): 0, **{(word,): p for word, p in unigrams.items()}, **bigrams}
    assert {words: p for words, (p, _) in model.items()} == pytest.approx(expected, abs=1e-5)
    assert {word: model[word,][1] for word in backoffs} == pytest.approx(backoffs, abs=1e-5)

    backed_off = bigrams["<s>", "a"] * backoffs["a"] ** 2 * unigrams["a"] * unigrams["</s>"]
    assert perplexity(arpa, ["a a"]).value == pytest.approx(backed_off ** (-1 / 3), rel=1e-4)
    assert perplexity(arpa, ["a zebra"]).unknown_rate == 0.5
    assert perplexity(arpa, []).value is None


def test_discounts_follow_the_counts_of_counts():
    counts = np.repeat([1, 2, 3, 4, 9], [10, 5, 3, 2, 1]).astype(np.uint32)
    assert discounts(counts).tolist() == pytest.approx([0, 0.5, 2 - 1.5 * 3 / 5, 3 - 2 * 2 / 3])


@pytest.mark.parametrize(
    ("sentences", "order", "prune"),
    [
        (random_sentences(300), 4, [0]),
        (random_sentences(300), 4, [0, 1, 2]),
        (random_sentences(5), 6, [0]),
        (["ja"], 6, [0]),
        (["ja ja ja", ""] * 50, 3, [0, 0, 1]),
    ],
)
def test_every_distribution_sums_to_one(build, sentences, order, prune):
    arpa = build(sentences, order, prune)
    model = read_arpa(arpa)
    vocabulary = [words for words in model if len(words) == 1 and words != ("<s>",)]
    for context in [(), *(words for words in model if words[-1] != "</s>")]:
        assert sum(probability(model, context + word) for word in vocabulary) == pytest.approx(
            1, abs=1e-4
        )
    assert read_sizes(arpa) == list(Counter(map(len, model)).values())
    # NeMo's reader needs both.
    assert all(words[1:] in model and words[:-1] in model for words in model if len(words) > 1)


def test_pruning_drops_the_rare_and_only_those(build):
    model = read_arpa(build(["a b c"] * 2 + ["a b d"], order=3, prune=[0, 0, 1]))
    assert ("a", "b", "c") in model
    assert ("b", "d") in model
    assert ("a", "b", "d") not in model


@pytest.mark.parametrize("chunk_bytes", [1, 200, 10**6])
def test_counts_are_those_of_a_plain_count_whatever_the_chunks(chunk_bytes):
    sentences = random_sentences(80, seed=1)
    text = io.BytesIO("\n".join(sentences).encode())
    vocabulary, orders = count_ngrams(text, 4, lambda size: None, chunk_bytes)
    padded = [f"<s> {sentence} </s>".encode().split() for sentence in sentences]
    spelled = [(word,) for word in vocabulary]
    for length, ngrams in enumerate(orders[1:], start=2):
        lower = spelled
        spelled = [
            (*lower[c], vocabulary[w]) for c, w in zip(ngrams.context, ngrams.word, strict=True)
        ]
        assert [lower[suffix] for suffix in ngrams.suffix] == [words[1:] for words in spelled]
        assert dict(zip(spelled, ngrams.count.tolist(), strict=True)) == Counter(
            tuple(words[start : start + length])
            for words in padded
            for start in range(len(words) - length + 1)
        )


def test_tokens_that_are_spelled_as_white_space_survive(build):
    line = spell_tokens([33, 1, 60])
    assert line.split() == ["e"]
    assert ("\x85", "e", "\xa0") in read_arpa(build([line], order=3))


@pytest.mark.skipif(not shutil.which("lmplz"), reason="needs KenLM's lmplz on the PATH")
@pytest.mark.parametrize(("count", "prune"), [(2000, [0]), (2000, [0, 1, 2]), (3, [0])])
def test_same_model_as_lmplz(build, count, prune):
    ours, theirs = (
        read_arpa(build(random_sentences(count), 4, prune, estimate))
        for estimate in (estimate_builtin, estimate_lmplz)
    )
    assert ours.keys() == theirs.keys()
    for words in ours.keys() - {("<s>",)}:
        assert ours[words] == pytest.approx(theirs[words], rel=1e-4)


def test_lmplz_is_taken_from_the_path_only_past_the_size(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = compose_config(["lm.lmplz_from_characters=1000"]).lm
    assert choose_estimator(settings, 1000) == "builtin"
    assert "no lmplz on the PATH" in capfd.readouterr().err
    with pytest.raises(UserError, match="no lmplz on the PATH"):
        choose_estimator(settings.model_copy(update={"estimator": "lmplz"}), 1)
    (tmp_path / "lmplz").touch(0o755)
    assert [choose_estimator(settings, size) for size in (999, 1000)] == ["builtin", "lmplz"]


def test_more_text_is_pruned_harder():
    assert [choose_pruning(10**n).value for n in (4, 7, 9)] == [[0], [0, 0, 1], [0, 1, 2]]


@pytest.mark.parametrize("override", ["lm.prune=[1]", "lm.prune=[0,2,1]", "lm.token_order=1"])
def test_impossible_settings_are_refused(override):
    with pytest.raises(UserError, match=override.partition("=")[0]):
        compose_config([override])


def test_words_never_pose_as_sentence_marks():
    assert spell_words("a <s> b </s> <unk>", by_character=False) == "a b"
    assert spell_words("今日 は", by_character=True) == "今 日 は"


def further_text(path, content, held_out=None):
    path.write_bytes(content)
    return read_sentences(path, lambda line: line.strip().lower(), held_out)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_further_text_is_normalised_and_loses_held_out_sentences(tmp_path, encoding):
    content = 'Größe\r\n\r\nGeheim\r\n{"text": "Zeile"}'.encode(encoding)
    text = further_text(tmp_path / "text.txt", content, held_out := HeldOut(["geheim"]))
    assert list(text) == ["größe", "zeile"]
    assert held_out.lines == 1


def test_further_text_in_another_encoding_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2: this is not UTF-8"):
        list(further_text(tmp_path / "text.txt", "gut\nGröße\n".encode("cp1252")))
