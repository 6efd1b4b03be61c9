import random
import re
import unicodedata
from collections import Counter

import pytest
from sentencepiece import SentencePieceProcessor

from asrflow.base.errors import AsrflowError, UserError
from asrflow.io import textfile
from asrflow.tokenizer import spe
from asrflow.tokenizer.building import build_tokenizer
from asrflow.tokenizer.counting import TextInput, count_text
from asrflow.tokenizer.loading import load_tokenizer
from asrflow.tokenizer.spe import train_sentencepiece
from tests.support.sentences import GERMAN, HINDI, JAPANESE, built, request_for, text_file

LOSSLESS = ["bpe", "unigram", "char"]
KINDS = [*LOSSLESS, "word", "wpe"]
# Among them all that NFKC, case folding or a stripping of marks would alter.
SCRIPTS = [
    "abcßẞäöüÉİıﬁ'",
    "αβγσςΣάΐ",
    "कखगड़िीुं्\u200d",
    "میخواهم\u200cًّ",
    "かがパｶﾞー日本語𠮷",
    "กขคำ่้",
    "한글ᄒ",
    "e\u0301²½①😀<>#",
]


def round_trips(tokenizer, sentences):
    return [tokenizer.decode(tokenizer.encode(text)) for text in sentences] == list(sentences)


@pytest.mark.parametrize("kind", LOSSLESS)
@pytest.mark.parametrize("seed", range(4))
def test_any_text_in_any_script_comes_back_unchanged(tmp_path, kind, seed):
    draw = random.Random(seed)
    scripts = SCRIPTS[seed % 2 :: 2]

    def word():
        return "".join(draw.choices(draw.choice(scripts), k=draw.randint(1, 9)))

    sentences = [" ".join(word() for _ in range(draw.randint(1, 7))) for _ in range(80)]
    assert round_trips(built(tmp_path, sentences, 100, kind=kind), sentences)


@pytest.mark.parametrize("kind", LOSSLESS)
def test_a_sample_still_covers_every_character(tmp_path, kind):
    sentences = [*GERMAN, *HINDI, *JAPANESE]
    assert round_trips(built(tmp_path, sentences, 200, kind=kind, sample_size=5), sentences)


@pytest.mark.parametrize("kind", LOSSLESS)
def test_text_may_spell_the_unknown_piece(tmp_path, kind):
    sentences = [*GERMAN, "hier <unk> fehlt <s> was"]
    assert round_trips(built(tmp_path, sentences, kind=kind, bos=True), sentences)


def test_one_character_in_a_billion_gets_its_piece(tmp_path):
    words = Counter({"abab": 10**9, "ç": 1})
    (tmp_path / "scratch").mkdir()
    train_sentencepiece(request_for(), words, set("abç"), None, tmp_path, tmp_path / "scratch")
    assert round_trips(load_tokenizer(tmp_path), ["ç abab"])


@pytest.mark.parametrize(("kind", "length"), [("bpe", 40_000), ("unigram", 3000)])
def test_long_lines_are_learnt_from(tmp_path, kind, length):
    draw = random.Random(0)
    spaced = " ".join("xylophon" + draw.choice("aeiou") for _ in range(1000))
    unspaced = "".join(draw.choices(["がっこう", "パン", "雨"], k=length))
    sentences = [*GERMAN, spaced, unspaced]
    tokenizer = built(tmp_path, sentences, kind=kind)
    assert "▁xylophon" in tokenizer.pieces
    assert any("がっこう" in piece for piece in tokenizer.pieces)
    assert round_trips(tokenizer, sentences)


@pytest.mark.parametrize("kind", KINDS)
def test_two_builds_give_the_same_bytes(tmp_path, kind):
    files = []
    for name in ("one", "an other, with a comma"):
        built(tmp_path / name, GERMAN, kind=kind)
        files.append({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()})
    assert files[0] == files[1]


def test_the_sample_follows_its_seed(tmp_path):
    first, again, other = (
        built(tmp_path / str(n), GERMAN, sample_size=20, sample_seed=seed).pieces
        for n, seed in enumerate((1, 1, 2))
    )
    assert first == again != other


def test_a_sample_has_the_size_asked_for(tmp_path):
    source = TextInput(text_file(tmp_path / "text.txt", GERMAN), is_manifest=False)
    assert build_tokenizer(request_for(sample_size=17), [source], tmp_path).sentences == 17


@pytest.mark.parametrize(
    "options",
    [*({"kind": kind} for kind in KINDS), {"byte_fallback": True, "eos": True, "pad": True}],
    ids=str,
)
def test_too_small_a_vocabulary_is_refused_with_the_least_that_works(tmp_path, options):
    with pytest.raises(UserError, match=r"tokenizer\.vocab_size=1 is too small") as refusal:
        built(tmp_path, GERMAN, 1, **options)
    least = int(re.findall(r"vocab_size=(\d+)", str(refusal.value))[-1])
    with pytest.raises(UserError, match=rf"least that works is tokenizer\.vocab_size={least}\."):
        built(tmp_path, GERMAN, least - 1, **options)
    assert len(built(tmp_path, GERMAN, least, **options).pieces) == least


def test_symbols_and_limits_take_effect(tmp_path):
    sentences = [*GERMAN, *["<lachen> im jahr 2024"] * 50]
    tokenizer = built(
        tmp_path,
        sentences,
        400,
        **dict.fromkeys(("bos", "eos", "pad", "byte_fallback", "split_digits"), True),
        user_defined_symbols=["<lachen>", "a,b"],
        control_symbols=["<de>"],
        max_sentencepiece_length=3,
    )
    assert tokenizer.pieces[:7] == ["<unk>", "<s>", "</s>", "<pad>", "<de>", "<lachen>", "a,b"]
    assert max(map(len, tokenizer.pieces[7 + 256 :])) == 3
    assert [tokenizer.pieces[n] for n in tokenizer.encode("2024")] == ["▁", *"2024"]
    assert round_trips(tokenizer, [*sentences, "日本"])


def test_a_coverage_below_one_drops_the_rarest_characters(tmp_path):
    tokenizer = built(tmp_path, [*GERMAN, "ç"], coverage=0.9995)
    assert tokenizer.unknown_characters("çeine") == ["ç"]


def test_lower_case_folds_and_says_what_else_it_alters(tmp_path, capfd):
    tokenizer = built(tmp_path, [*GERMAN, "Größe δρόμος"], lower_case=True)
    assert tokenizer.encode("GRÖßE") == tokenizer.encode("größe")
    assert re.search(r"more than case in 1 of .*'δρόμος' → 'δρόμοσ'", capfd.readouterr().err)


def test_extra_white_space_can_be_removed(tmp_path):
    built(tmp_path, GERMAN, remove_extra_whitespaces=True)
    processor = SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    assert processor.encode(" die  tür ") == processor.encode("die tür")


@pytest.mark.parametrize("sample_size", [None, 5])
def test_wordpiece_keeps_every_letter_and_mark(tmp_path, sample_size):
    sentences = [*GERMAN, "Größe café", *HINDI, *JAPANESE]
    tokenizer = built(tmp_path, sentences, 256, kind="wpe", sample_size=sample_size)
    for text in sentences:
        decoded = tokenizer.decode(tokenizer.encode(text))
        assert decoded.replace(" ", "") == unicodedata.normalize("NFC", text).replace(" ", "")


def test_wordpiece_has_the_size_asked_for_and_learns_whole_words(tmp_path):
    tokenizer = built(tmp_path, GERMAN, 128, kind="wpe")
    assert len(tokenizer.pieces) == 128
    assert len(tokenizer.encode("die")) == 1


def test_workers_count_what_one_process_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(textfile, "CHUNK_CHARACTERS", 30)
    sentences = [*GERMAN, " two  spaces ", *HINDI]
    source = TextInput(text_file(tmp_path / "text.txt", sentences), is_manifest=False)
    counts = count_text([source], 3, tmp_path / "document.txt")
    assert counts.words == Counter(" ".join(sentences).split(" "))
    assert counts.sentences == len(sentences)
    assert (tmp_path / "document.txt").read_bytes() == source.path.read_bytes()


@pytest.mark.parametrize(
    "fate",
    [
        "import os; os.kill(os.getpid(), 9)",
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (30_000_000,) * 2)\n"
        + spe.TRAINER,
    ],
    ids=["killed", "refused"],
)
def test_running_out_of_memory_names_a_sample_size(tmp_path, monkeypatch, fate):
    monkeypatch.setattr(spe, "TRAINER", fate)
    with pytest.raises(UserError, match=r"out of memory.*tokenizer\.sample_size=25000,"):
        built(tmp_path, (GERMAN * 1000)[:100_000], kind="unigram")


def test_any_other_failure_is_passed_on(tmp_path, monkeypatch):
    monkeypatch.setattr(spe, "TRAINER", "import sys; sys.exit('no luck')")
    with pytest.raises(AsrflowError, match=r"(?s)SentencePiece failed.*no luck"):
        built(tmp_path, GERMAN)
