import json
import shutil
from pathlib import Path

import pytest

from asrflow.io.rows import merged_manifest, read_rows
from asrflow.tokenizer.loading import load_tokenizer
from tests.support.sentences import GERMAN, built, manifest_of, real_sentences, text_file

TRAIN = GERMAN[:60]


@pytest.fixture
def stage(cli, tmp_path, monkeypatch):
    """`asrflow tokenizer` on train.json and dev.json of a scratch folder."""
    monkeypatch.chdir(tmp_path)
    manifest_of(tmp_path / "train.json", TRAIN)
    manifest_of(tmp_path / "dev.json", GERMAN[60:65])
    corpus = ("root=workspace", "corpus.train=train.json", "corpus.dev=dev.json")
    return lambda *overrides: cli("tokenizer", *corpus, *overrides)


def outcome(stage, *overrides):
    return stage("--json", *overrides).json["tokenizer"]


@pytest.mark.parametrize("group", ["spe_bpe", "spe_unigram", "spe_char", "spe_word", "wpe"])
def test_every_kind_builds_with_no_further_setting(stage, group):
    result = outcome(stage, f"tokenizer={group}")
    folder, metrics = Path(result["path"]), result["metrics"]
    own = set() if group == "wpe" else {"tokenizer.model", "tokenizer.vocab"}
    assert {p.name for p in folder.iterdir()} == {"artifact.json", "report.txt", "vocab.txt", *own}
    assert metrics["kind"] == group.removeprefix("spe_")
    assert metrics["vocab_size"] == len(load_tokenizer(folder).pieces)
    assert metrics["train"]["unknown_rate"] == metrics["train"]["changed_rows"] == 0
    assert Path("workspace/tokenizers/default").resolve() == folder.resolve()


def test_the_report_counts_what_can_be_counted_by_hand(stage, tmp_path):
    # 0.4 s are 10 frames at 4× and 5 at 8×. With the boundary, "abba" needs 6 and "ab" 3.
    manifest_of(tmp_path / "train.json", [*["ab"] * 10, "abba", "aaaaaa c"], seconds=0.4)
    manifest_of(tmp_path / "dev.json", ["abxa"], seconds=0.4)
    metrics = outcome(stage, "tokenizer=spe_char")["metrics"]
    train, dev = metrics["train"], metrics["dev"]
    assert (train["pieces_per_word"], train["pieces_per_second"]) == pytest.approx(
        (44 / 13, 44 / 4.8)
    )
    assert train["unalignable_rows"] == {"4": 1, "8": 2}
    assert train["rare_pieces"]["rarest"] == {"c": 1}
    assert (dev["unknown_rate"], dev["unknown_characters"]) == (1 / 5, {"x": 1})
    assert metrics["test"] is None


@pytest.mark.parametrize(("group", "mark"), [("spe_bpe", "▁ starts"), ("wpe", "## continues")])
def test_the_terminal_and_the_folder_show_the_same_report(stage, tmp_path, group, mark):
    manifest_of(tmp_path / "dev.json", ["die façade"])
    shown = stage(f"tokenizer={group}").out
    report = Path("workspace/tokenizers/default/report.txt").read_text(encoding="utf-8")
    assert report in shown
    assert mark in report
    assert "ç (1×)" in report
    sample = next(line for line in report.splitlines() if line.startswith("  ") and "|" in line)
    assert sample.replace("|", "").strip() in TRAIN


def test_a_new_dev_set_reuses_the_tokenizer_yet_gets_its_own_report(stage, tmp_path):
    first = outcome(stage)
    manifest_of(tmp_path / "dev.json", ["die façade"])
    manifest_of(tmp_path / "test.json", ["die señora"])
    second = outcome(stage, "corpus.test=test.json")
    assert (second["key"], second["reused"]) == (first["key"], True)
    assert "ç" in second["metrics"]["dev"]["unknown_characters"]
    assert "ñ" in second["metrics"]["test"]["unknown_characters"]
    assert "ç (1×)" in stage().out
    record = json.loads(Path(first["path"], "artifact.json").read_bytes())
    assert record["metrics"] == first["metrics"]


def test_the_key_is_pinned_and_follows_only_what_matters(stage, tmp_path):
    manifest_of(tmp_path / "train.json", ["ein satz", "noch ein satz"])
    key = outcome(stage, "tokenizer.vocab_size=16")["key"]
    assert key == "24e4897179af42a7"
    idle = ("seed=7", "tokenizer.workers=1", "tokenizer.sample_seed=3", "tokenizer.sample_size=-1")
    assert outcome(stage, "tokenizer.vocab_size=16", *idle)["key"] == key
    assert outcome(stage, "tokenizer.vocab_size=16", "tokenizer.bos=true")["key"] != key


def test_a_data_file_is_normalised_learnt_from_and_keyed_by_content(stage):
    text_file(Path("more.txt"), ["Ελληνικά γράμματα, ξυπνώ βαθιά!"] * 200)
    result = outcome(stage, "tokenizer.data_file=more.txt")
    pieces = load_tokenizer(Path(result["path"])).pieces
    assert "ξ" in pieces
    assert not {"Ε", "!"} & {*pieces}
    shutil.copy("more.txt", "moved.txt")
    assert outcome(stage, "tokenizer.data_file=[moved.txt]")["key"] == result["key"]
    text_file(Path("more.txt"), ["Ελληνικά γράμματα, ξυπνώ βαθιά!"] * 201)
    assert outcome(stage, "tokenizer.data_file=more.txt")["key"] != result["key"]


def test_a_smaller_vocabulary_than_asked_is_announced_every_time(stage):
    first = stage("--json", "tokenizer.vocab_size=5000")
    size = first.json["tokenizer"]["metrics"]["vocab_size"]
    assert f"has {size} pieces, not the 5,000 asked for" in first.err
    assert f"{size} pieces (the text does not yield" in stage("tokenizer.vocab_size=5000").out


def test_auto_makes_room_for_reserved_pieces(stage):
    plain = outcome(stage)["metrics"]["vocab_size"]
    assert outcome(stage, "tokenizer.byte_fallback=true")["metrics"]["vocab_size"] == plain + 256


@pytest.mark.parametrize(("characters", "coverage"), [(1000, 1.0), (1001, 0.9995)])
def test_auto_coverage_follows_the_alphabet(stage, tmp_path, characters, coverage):
    text = "".join(chr(0x4E00 + n) for n in range(characters))
    manifest_of(tmp_path / "train.json", [text[n : n + 50] for n in range(0, characters, 50)])
    record = json.loads(Path(outcome(stage)["path"], "artifact.json").read_bytes())
    assert record["settings"]["tokenizer"]["character_coverage"] == coverage


def test_a_build_that_would_alter_a_row_fails(stage, tmp_path):
    manifest_of(tmp_path / "train.json", [*TRAIN, "ein▁wort"])
    result = stage("text.remove_punctuation=false")
    assert result.status == 2
    assert "ein▁wort  →  ein wort" in result.err
    assert not list(Path("workspace/artifacts/tokenizer").iterdir())


def test_a_symbol_that_normalisation_destroys_is_pointed_out(stage, tmp_path):
    manifest_of(tmp_path / "train.json", [*TRAIN, "<lachen> ja"])
    symbols = 'tokenizer.user_defined_symbols=["<lachen>"]'
    assert "turns the symbol <lachen> into ''" in stage(symbols).err
    kept = stage("--json", symbols, 'text.keep_characters="<>"')
    assert "turns the symbol" not in kept.err
    assert kept.json["tokenizer"]["metrics"]["train"]["rare_pieces"]["rarest"]["<lachen>"] == 1


def test_word_reports_what_it_loses(stage):
    result = stage("--json", "tokenizer=spe_word", "tokenizer.vocab_size=20")
    train = result.json["tokenizer"]["metrics"]["train"]
    known = {p[1:] for p in load_tokenizer(Path(result.json["tokenizer"]["path"])).pieces}
    assert train["changed_words"] == sum(word not in known for word in " ".join(TRAIN).split())
    assert f"{train['changed_words']} of {train['words']} training words" in result.err


@pytest.mark.parametrize("kind", ["unigram", "wpe"])
def test_a_folder_is_adopted_and_then_no_longer_needed(stage, tmp_path, kind):
    original = built(tmp_path / "ready", [text.replace("ß", "ss") for text in GERMAN], kind=kind)
    first = stage("--json", "tokenizer.dir=ready")
    assert "ß" in first.err
    Path("ready").rename("moved")
    result = outcome(stage, "tokenizer.dir=moved")
    assert (result["reused"], result["metrics"]["kind"]) == (True, kind)
    shutil.rmtree("moved")
    assert load_tokenizer(Path(result["path"])).pieces == original.pieces


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("tokenizer.vocab_size=10", "The least that works is tokenizer.vocab_size="),
        ("tokenizer.data_file=absent.txt", "absent.txt is not a file"),
        ("tokenizer.dir=absent", "does not exist"),
        ("tokenizer.dir=train.json", "cannot be read as a .nemo file"),
        ("tokenizer.character_coverage=0.5", "tokenizer.character_coverage=0.5"),
        ("tokenizer=wpe tokenizer.bos=true", "WordPiece would ignore"),
        ("tokenizer=wpe tokenizer.character_coverage=0.99", "keeps every letter"),
    ],
)
def test_bad_settings_are_explained(stage, overrides, message):
    result = stage(*overrides.split())
    assert result.status == 2
    assert message in result.err


def test_wordpiece_cannot_fold_the_case_of_cased_text(stage, tmp_path):
    manifest_of(tmp_path / "train.json", ["Die Tür"])
    result = stage("tokenizer=wpe", "tokenizer.lower_case=true", "text.lower_case=false")
    assert (result.status, "Set text.lower_case=true" in result.err) == (2, True)


@pytest.mark.slow
def test_a_sweep_ends_with_one_table(stage):
    result = stage("-m", "tokenizer.vocab_size=48,64,128")
    assert result.out.count("rare pieces") == 1
    rows = [line.split() for line in result.out.partition("rare pieces")[2].splitlines()[1:4]]
    assert [row[2] for row in rows] == ["48", "64", "128"]
    assert float(rows[0][3]) > float(rows[1][3]) > float(rows[2][3])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["de_commonvoice", "hi_commonvoice", "ja_commonvoice"])
def test_real_text_comes_back_unchanged(stage, tmp_path, real_data, name):
    manifest_of(tmp_path / "train.json", real_sentences(real_data, name, 1000), seconds=8)
    for group in ("spe_bpe", "spe_unigram", "spe_char"):
        result = stage("--json", f"tokenizer={group}", "tokenizer.character_coverage=1.0").json
        tokenizer = load_tokenizer(Path(result["tokenizer"]["path"]))
        rows = read_rows(merged_manifest(Path(result["merge"]["path"]), "train"))
        texts = [row.text for row in rows]
        assert len(texts) > 900
        assert [tokenizer.decode(tokenizer.encode(text)) for text in texts] == texts
