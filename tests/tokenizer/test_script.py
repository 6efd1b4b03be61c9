import json
import subprocess
import sys
from pathlib import Path

import pytest

from asrflow.cli.tokenizer_script import main
from asrflow.io import textfile
from asrflow.tokenizer.loading import load_tokenizer
from tests.conftest import CommandResult
from tests.support.sentences import GERMAN, HINDI, JAPANESE, text_file

ROWS = [json.dumps({"audio_filepath": "absent.wav", "text": text}) for text in GERMAN]
DOCUMENT = Path("out/text_corpus/document.txt")


@pytest.fixture
def script(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    text_file(Path("a.json"), ROWS)
    return lambda *flags: CommandResult(main(["--data_root=out", *flags]), *capfd.readouterr())


def tree():
    files = (path for path in Path("out").rglob("*") if path.is_file())
    return {str(path.relative_to("out")): path.read_bytes() for path in files}


def document():
    return DOCUMENT.read_text(encoding="utf-8").splitlines()


def test_the_defaults_are_nemos(script):
    result = script("--manifest", "a.json")
    assert result.out == "Serialized tokenizer at location : out/tokenizer_wpe_v1024\n"
    assert set(tree()) == {"text_corpus/document.txt", "tokenizer_wpe_v1024/vocab.txt"}
    size = len(load_tokenizer(Path("out/tokenizer_wpe_v1024")).pieces)
    assert f"has {size} pieces, not the 1,024 asked for" in result.err


def test_the_folder_is_named_as_nemo_names_it(script):
    flags = "--spe_type=unigram --spe_max_sentencepiece_length=4 --spe_eos --spe_bos --spe_pad"
    result = script("--manifest=a.json", "--tokenizer=spe", "--vocab_size=64", *flags.split())
    assert (result.status, result.err) == (0, "")
    folder = "tokenizer_spe_unigram_v64_max_4_pad_bos_eos"
    names = ("tokenizer.model", "tokenizer.vocab", "vocab.txt")
    assert set(tree()) == {"text_corpus/document.txt", *(f"{folder}/{name}" for name in names)}


def test_comma_lists_are_joined_and_the_corpus_is_never_stale(script):
    text_file(Path("b.json"), [json.dumps({"text": text}) for text in HINDI])
    script("--manifest=a.json", "--tokenizer=spe")
    script("--manifest=b.json,a.json", "--tokenizer=spe")
    assert document() == [*HINDI, *GERMAN]
    assert "ह" in load_tokenizer(Path("out/tokenizer_spe_bpe_v1024")).pieces
    Path("one.txt").write_text("eins zwei")
    script("--data_file=one.txt,one.txt", "--tokenizer=spe")
    assert document() == ["eins zwei"] * 2


def test_a_file_that_would_be_replaced_is_kept(script):
    DOCUMENT.parent.mkdir(parents=True)
    DOCUMENT.write_text("edited by hand")
    assert "document.txt is now document.txt.old1" in script("--manifest=a.json").err
    assert (tree()["text_corpus/document.txt.old1"], document()) == (b"edited by hand", GERMAN)
    before = tree()
    script("--manifest=a.json")
    assert tree() == before


def test_the_document_may_be_an_input(script):
    script("--manifest=a.json")
    assert script(f"--data_file={DOCUMENT},{text_file(Path('hi.txt'), HINDI)}").status == 0
    assert document() == GERMAN


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "cut sho', "line 101: not valid JSON"),
        (b'{"text": null}', "line 101: this row has no transcript"),
        (b'{"text": "gr\xf6\xdfe"}', "line 101: text in an unknown encoding"),
        (rb'{"text": "a\ud83d"}', "half a character"),
    ],
)
def test_a_bad_row_is_named_and_leaves_the_last_result(script, monkeypatch, line, message):
    script("--manifest=a.json")
    before = tree()
    monkeypatch.setattr(textfile, "CHUNK_CHARACTERS", 60)
    Path("a.json").write_bytes("\n".join([*ROWS[:100], ""]).encode() + line)
    result = script("--manifest=a.json", "--workers=2")
    assert result.status == 2
    assert "a.json" in result.err
    assert message in result.err
    assert tree() == before


@pytest.mark.parametrize(
    "content",
    [
        "\r\n\r\n".join(ROWS).encode("utf-8-sig"),
        "\n".join(["// made on Windows", *ROWS]).encode("utf-16"),
        ("[\n" + ",\n".join(ROWS) + "]").encode(),
        "\n".join(ROWS).replace('"text"', '"sentence"').encode(),
    ],
    ids=["bom-crlf-blank", "utf16-comment", "array", "sentence"],
)
def test_untidy_manifests_are_read(script, content):
    Path("a.json").write_bytes(content)
    assert script("--manifest=a.json").status == 0
    assert document() == GERMAN


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--manifest=a.json,b.json", "--manifest: b.json is not a file"),
        ("--data_file=blank.txt", "no text to learn from in blank.txt"),
        ("--manifest=a.json --vocab_size=0", "--vocab_size=0: should be greater than 0"),
        ("--manifest=a.json --vocab_size=20", "The least that works is --vocab_size="),
        ("--manifest=a.json --tokenizer=spe --spe_character_coverage=99", "coverage=99.0: should"),
        ("--manifest=a.json --tokenizer=spe --spe_control_symbols a a", "defined twice"),
    ],
)
def test_bad_arguments_are_explained(script, flags, message):
    Path("blank.txt").write_text("\n \n")
    result = script(*flags.split())
    assert result.status == 2
    assert message in result.err


def test_lower_casing_wordpiece_keeps_marks_and_reports_its_losses(script):
    text_file(Path("a.txt"), ["Größe Café geht's", *HINDI, *JAPANESE])
    result = script("--data_file=a.txt", "--spe_bos")
    tokenizer = load_tokenizer(Path("out/tokenizer_wpe_v1024"))
    for text in ("größe café", *HINDI, "がっこうでパンを"):
        assert tokenizer.decode(tokenizer.encode(text)) == text
    assert "G" not in tokenizer.pieces
    assert "geht's  →  geht ' s" in result.err
    assert "ignores the --spe_ flags" in result.err


def test_folding_is_mentioned_only_where_it_alters_more_than_case(script):
    flags = ("--data_file=a.txt", "--tokenizer=spe", "--vocab_size=64")
    text_file(Path("a.txt"), [*GERMAN, "GRÖßE Übung"])
    assert script(*flags).err == ""
    text_file(Path("a.txt"), [*GERMAN, "δρόμος m²"])
    assert "'δρόμος' → 'δρόμοσ', 'm²' → 'm2'" in script(*flags).err
    assert "so: 'm²' → 'm2'." in script(*flags, "--no_lower_case").err


def test_the_command_logs_on_request_and_imports_no_nemo(script):
    command = [sys.executable, "-X", "importtime", "-m", "asrflow.cli.tokenizer_script"]
    flags = ["--manifest=a.json", "--data_root=out", "--log"]
    said = subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "sentencepiece" in imported
    assert not imported & {"nemo", "torch", "hydra"}
    assert "Saving model" in said
