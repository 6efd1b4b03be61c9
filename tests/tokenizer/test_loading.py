import io
import tarfile

import pytest

from asrflow.base.errors import UserError
from asrflow.tokenizer.loading import load_tokenizer, tokenizer_files, write_tokenizer
from tests.support.sentences import GERMAN, built

MODEL_ONLY = b"tokenizer: {type: bpe, model_path: 'nemo:1f_tokenizer.model'}"


def archive(path, members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(f"./{name}")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_listings_missing_from_a_nemo_file_are_made_from_the_model(tmp_path, kind):
    original, taken = tmp_path / "original", tmp_path / "taken"
    built(original, GERMAN, kind=kind, user_defined_symbols=["<x>"])
    model = (original / "tokenizer.model").read_bytes()
    members = {"model_config.yaml": MODEL_ONLY, "1f_tokenizer.model": model}
    files = tokenizer_files(archive(tmp_path / "m.nemo", members))
    assert write_tokenizer(files, taken).kind == kind
    for name in ("tokenizer.model", "tokenizer.vocab", "vocab.txt"):
        assert (taken / name).read_bytes() == (original / name).read_bytes()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"weights": b""}, "no model_config.yaml"),
        ({"model_config.yaml": b"labels: [a, b]"}, "character model"),
        ({"model_config.yaml": b"tokenizer: {type: agg}"}, "one tokenizer a language"),
        ({"model_config.yaml": MODEL_ONLY}, "lacks its tokenizer's tokenizer.model"),
    ],
)
def test_a_nemo_file_without_a_tokenizer_is_explained(tmp_path, members, message):
    with pytest.raises(UserError, match=message):
        tokenizer_files(archive(tmp_path / "m.nemo", members))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.model", b"nonsense", "not a SentencePiece model"),
        ("tokenizer.model", b"", "not a SentencePiece model"),
        ("vocab.txt", b"die\n##er\n", "put that tokenizer.model beside it"),
        ("vocab.txt", b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\na\n", "line 6: 'a' comes again"),
        ("vocab.txt", b"\xf6", "not UTF-8"),
        ("notes.txt", b"", "holds neither"),
    ],
)
def test_a_damaged_folder_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_tokenizer(tmp_path)


def test_the_folder_above_a_tokenizer_gets_a_hint(tmp_path):
    built(tmp_path / "tokenizer_spe_bpe_v128", GERMAN)
    with pytest.raises(UserError, match=r"Did you mean .*tokenizer_spe_bpe_v128\?"):
        tokenizer_files(tmp_path)
