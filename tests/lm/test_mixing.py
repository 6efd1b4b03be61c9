import gzip
import shutil
from pathlib import Path

import pytest

from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config
from asrflow.config.schema import typed_config
from asrflow.lm.arpa import perplexity
from asrflow.lm.backoff import BackoffModel
from asrflow.lm.estimators import estimate_builtin, estimate_model
from asrflow.lm.mixing import LEAST_SHARE, fit_shares, interpolate
from asrflow.lm.mixture import Mixture, Part
from asrflow.pipeline.stages import lm
from asrflow.pipeline.work import Work
from tests.lm.ngrams import probability, random_sentences, read_arpa
from tests.support.export import ARPA


def domain_sentences(count, seed):
    """They share their commonest words with `random_sentences`."""
    return [text.replace("w1", "d1").replace("w2", "d2") for text in random_sentences(count, seed)]


def text_file(path, sentences):
    path.write_text("".join(f"{sentence}\n" for sentence in sentences), encoding="utf-8")
    return path


def as_table(model, path):
    model.write(path)
    return read_arpa(path)


def known(table, words):
    return probability(table, words) if words[-1:] in table else 0


@pytest.fixture
def models(tmp_path):
    general = text_file(tmp_path / "general.txt", random_sentences(300))
    domain = text_file(tmp_path / "domain.txt", domain_sentences(20, 1))
    return estimate_model("builtin", general, 4, [0, 0, 1]), estimate_model(
        "builtin", domain, 3, [0]
    )


def test_a_model_in_memory_is_the_one_that_is_written_and_read(models, tmp_path):
    estimate_builtin(tmp_path / "general.txt", tmp_path / "direct.arpa", 4, [0, 0, 1])
    direct, read = read_arpa(tmp_path / "direct.arpa"), BackoffModel.read(tmp_path / "direct.arpa")
    assert as_table(models[0], tmp_path / "a") == as_table(read, tmp_path / "b") == direct

    sentences = [*random_sentences(10, seed=2), "w0 zebra w1"]
    marked = [("<s>", *sentence.split(), "</s>") for sentence in sentences]
    expected = [known(direct, words[: end + 1]) for words in marked for end in range(1, len(words))]
    assert read.probabilities(sentences).tolist() == pytest.approx(expected, rel=1e-5)


def test_a_mixture_has_the_weighted_mean_and_sums_to_one(models, tmp_path):
    first, second = (as_table(model, tmp_path / "part") for model in models)
    mixed = as_table(interpolate(models, [3, 1]), tmp_path / "mixed")
    assert mixed.keys() == first.keys() | second.keys()
    for words, (found, _) in mixed.items():
        mean = 0.75 * known(first, words) + 0.25 * known(second, words)
        assert found == pytest.approx(mean, rel=1e-4)
    vocabulary = [words for words in mixed if len(words) == 1]
    for context in [(), *(words for words in mixed if len(words) < 4)]:
        total = sum(probability(mixed, context + word) for word in vocabulary)
        assert total == pytest.approx(1, abs=1e-4)


@pytest.mark.skipif(not shutil.which("lmplz"), reason="needs KenLM's lmplz on the PATH")
def test_lmplz_gives_the_same_mixture(models, tmp_path):
    theirs = [estimate_model("lmplz", tmp_path / "general.txt", 4, [0, 0, 1]), models[1]]
    sentences = domain_sentences(30, 7)
    expected = interpolate(models, [1, 1]).probabilities(sentences)
    assert interpolate(theirs, [1, 1]).probabilities(sentences) == pytest.approx(expected, rel=1e-3)


def test_fitted_shares_follow_dev_and_starve_no_text(models):
    def shares(dev):
        return fit_shares([model.probabilities(dev) for model in models])

    general, domain = random_sentences(90, seed=3), domain_sentences(90, seed=4)
    assert LEAST_SHARE <= shares(general)[1] < 0.1
    assert 0.15 < shares(general + domain)[1] < 0.7
    assert shares(domain)[1] > 0.7
    assert shares([]) == [0.5, 0.5]


def test_a_small_text_counts_beside_a_large_one_and_is_not_pruned(tmp_path):
    texts = {"general": random_sentences(5000), "domain": [*domain_sentences(20, 1), "w0 w0 rare"]}
    texts["pooled"] = texts["general"] + texts["domain"]
    parts = [Part(name, None) for name in texts]
    for part in parts:
        part.write(texts[part.name], {"words": str}, tmp_path)
    found = []
    for chosen in (parts[2:], parts[:2]):
        Mixture(chosen, "builtin", [0, 1]).write(
            tmp_path / "words.arpa", 3, domain_sentences(30, 5)
        )
        found.append(perplexity(tmp_path / "words.arpa", domain_sentences(100, 6)).value)
    assert found[1] < 0.6 * found[0]
    assert ("w0", "w0", "rare") in read_arpa(tmp_path / "words.arpa")


def mixture_of(texts, dev, folder, weights=()):
    parts = [Part(f"{n}.txt", dict(weights).get(n)) for n in range(len(texts))]
    for part, text in zip(parts, texts, strict=True):
        part.write(text, {"words": str}, folder)
    mixture = Mixture(parts, "builtin", [0]).regrouped(3, dev)
    return mixture.write(folder / "words.arpa", 3, dev), (folder / "words.arpa").read_bytes()


def in_pieces(text, count):
    return [text[n * len(text) // count : (n + 1) * len(text) // count] for n in range(count)]


@pytest.mark.parametrize("dev", [random_sentences(50, 9), []], ids=["dev", "no dev"])
def test_a_text_gives_the_same_model_in_one_file_or_in_sixty(tmp_path, dev):
    text = random_sentences(3000)
    metrics, arpa = mixture_of(in_pieces(text, 60), dev, tmp_path)
    assert [share.source for share in metrics.shares] == ["0.txt and 59 more"]
    assert arpa == mixture_of([text], dev, tmp_path)[1]


def test_a_sorted_text_is_no_worse_for_being_cut(tmp_path):
    text, dev = sorted(random_sentences(3000)), random_sentences(200, 9)
    cut, whole = (mixture_of(each, dev, tmp_path)[0] for each in (in_pieces(text, 60), [text]))
    assert cut.perplexity == pytest.approx(whole.perplexity, rel=0.03)


@pytest.mark.parametrize("dev_of", [random_sentences, domain_sentences])
def test_unlike_texts_stay_apart_in_any_number_of_files(tmp_path, dev_of):
    general, domain, dev = random_sentences(5000), domain_sentences(400, 1), dev_of(50, 9)
    metrics, arpa = mixture_of([*in_pieces(general, 30), *in_pieces(domain, 4)], dev, tmp_path)
    assert [share.sentences for share in metrics.shares] == [5000, 400]
    assert arpa == mixture_of([general, domain], dev, tmp_path)[1]


def test_a_file_with_a_weight_is_never_pooled(tmp_path):
    metrics, _ = mixture_of(in_pieces(random_sentences(900), 3), [], tmp_path, {1: 6})
    assert [(share.sentences, share.share) for share in metrics.shares] == [
        (600, 0.25),
        (300, 0.75),
    ]


def test_the_settings_take_bare_paths_and_weights_and_record_them_so(tmp_path):
    config = compose_config([f"lm.text=[{tmp_path}/a,{{path:{tmp_path}/b,weight:3}}]"])
    record = config.model_dump(mode="json")
    assert record["lm"]["text"] == [f"{tmp_path}/a", {"path": f"{tmp_path}/b", "weight": 3}]
    assert typed_config(record).lm == config.lm
    record["lm"] |= {"train_weight": None, "pool": True, "arpa": None}
    with pytest.raises(UserError, match="takes no weights"):
        typed_config(record)


def test_weights_are_keyed_and_words_that_cannot_be_spelled_are_named(cli, trained_copy, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress("Die Brücke.\n".encode() * 9))
    text_file(tmp_path / "b.txt", ["die Straße nach Москва", "die Straße"])

    def words(weight):
        texts = f"lm.text=[{tmp_path}/a.gz,{{path:{tmp_path}/b.txt,weight:{weight}}}]"
        return [f"root={trained_copy}", texts]

    result = cli("lm", "--json", *words(2))
    built = result.json["lm"]
    assert [each["share"] for each in built["metrics"]["words"]["shares"]] == [0.25, 0.25, 0.5]
    assert "москва" in (Path(built["path"]) / "unspellable.txt").read_text().split()
    assert built["metrics"]["unspellable"]["count"] >= 1
    assert "the tokenizer cannot spell" in result.err
    other = Work.of("lm", words(3)).new_run(compose_config(words(3)))
    assert lm.prepare(other).key != built["key"]


def test_evaluating_with_the_users_own_model_names_what_cannot_be_spelt(
    trained_copy, tmp_path, capfd
):
    (tmp_path / "own.arpa").write_text(ARPA.replace("Café", "Москва"))
    words = [f"root={trained_copy}", "decoding=riva", f"lm.arpa={tmp_path}/own.arpa"]
    Work.of("evaluate", words).new_run(compose_config(words)).need("lm")
    assert "cannot spell 1 of the LM's words, such as 'москва'" in capfd.readouterr().err


def test_the_users_own_model_is_taken_as_it_is_or_mixed_with_text(cli, trained_copy, tmp_path):
    capitals = ARPA.replace("die", "DIE").replace("brücke", "BRÜCKE").replace("Café", "HAUS")
    (tmp_path / "own.arpa").write_text(capitals)
    command = ("lm", "--json", f"root={trained_copy}", f"lm.arpa={tmp_path}/own.arpa")
    alone = Path(cli(*command).json["lm"]["path"])
    assert (alone / "words.arpa").read_text() == ARPA.replace("Café", "haus")
    assert not (alone / "tokens.arpa").exists()

    more = f"lm.text={text_file(tmp_path / 'more.txt', ['die neue Laterne'])}"
    mixed = Path(cli(*command, more).json["lm"]["path"])
    assert {("die", "brücke"), ("neue", "laterne")} <= read_arpa(mixed / "words.arpa").keys()

    refused = cli(*command[:-1], f"lm.arpa={mixed}/tokens.arpa")
    assert refused.status == 2
    assert "subword LM" in refused.err


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [("lm.text", "absent", "is not a file"), ("lm.arpa", "own.arpa", "Use decoding=riva")],
)
def test_a_whole_run_says_so_before_it_builds_anything(cli, tmp_path, key, name, message):
    (tmp_path / "own.arpa").write_text(ARPA)
    result = cli("run", f"root={tmp_path}/new", f"{key}={tmp_path / name}")
    assert result.status == 2
    assert message in result.err
    assert not list(tmp_path.glob("new/artifacts/*/*"))
