"""NeMo's own trainer, loaders and encoder as the reference."""

import random

import pytest

from asrflow.cli.tokenizer_script import main
from asrflow.tokenizer.ctc_length import encoder_frames, frames_needed
from asrflow.tokenizer.measure import measure_fit
from tests.support.sentences import (
    GERMAN,
    HINDI,
    JAPANESE,
    built,
    manifest_of,
    real_sentences,
    text_file,
)

UNTIDY = [
    *(sentence.title() + "!" for sentence in GERMAN),
    *["  Zwei  Räume,\tein Tab ", " ", "ΔΡΟΜΟΣ ﬁx² \x01 a\u00a0b", "Anno 1999 <x>ja", ""] * 7,
    *HINDI,
    *JAPANESE,
]
# The drop-in's flags, and the same as arguments of `create_spt_model`.
OPTIONS = {
    "": {},
    "--no_lower_case": {"do_lower_case": False},
    "--spe_character_coverage=0.99": {"character_coverage": 0.99},
    "--spe_sample_size=9999": {"sample_size": 9999},
    "--spe_train_extremely_large_corpus": {"train_extremely_large_corpus": True},
    "--spe_max_sentencepiece_length=3": {"max_sentencepiece_length": 3},
    "--spe_bos --spe_eos --spe_pad": {"bos": True, "eos": True, "pad": True},
    "--spe_bos --spe_pad": {"bos": True, "pad": True},
    "--spe_eos": {"eos": True},
    "--spe_pad": {"pad": True},
    "--spe_user_defined_symbols <x> ch": {"user_defined_symbols": ["<x>", "ch"]},
    "--spe_control_symbols <x> <y>": {"control_symbols": ["<x>", "<y>"]},
    "--spe_byte_fallback": {"byte_fallback": True},
    "--spe_split_digits": {"split_digits": True},
    "--spe_no_split_by_unicode_script": {"split_by_unicode_script": False},
    "--spe_remove_extra_whitespaces": {"remove_extra_whitespaces": True},
    "--spe_type=char": {"tokenizer_type": "char"},
    "--spe_type=word": {"tokenizer_type": "word"},
    "--spe_type=unigram": {"tokenizer_type": "unigram"},
}


def assert_same_as_nemo(folder, sentences, size, flags, **arguments):
    from nemo.collections.common.tokenizers.sentencepiece_tokenizer import (
        SentencePieceTokenizer,
        create_spt_model,
    )

    text = text_file(folder / "text.txt", sentences)
    defaults = {"sample_size": -1, "do_lower_case": True, "tokenizer_type": "bpe"}
    create_spt_model(str(text), size, output_dir=str(folder / "nemo"), **defaults | arguments)
    places = [f"--data_file={text}", f"--data_root={folder}"]
    assert main([*places, "--tokenizer=spe", f"--vocab_size={size}", *flags.split()]) == 0
    (ours,) = folder.glob("tokenizer_spe_*")
    for name in ("tokenizer.vocab", "vocab.txt"):
        assert (ours / name).read_bytes() == (folder / "nemo" / name).read_bytes()
    models = [SentencePieceTokenizer(str(at / "tokenizer.model")) for at in (ours, folder / "nemo")]
    for sentence in sentences[-200:]:
        assert models[0].text_to_ids(sentence) == models[1].text_to_ids(sentence)


QUICK = ("", "--no_lower_case", "--spe_bos --spe_eos --spe_pad")


@pytest.mark.parametrize(
    "flags", [pytest.param(f, marks=() if f in QUICK else pytest.mark.slow) for f in OPTIONS]
)
def test_the_script_writes_nemos_vocabulary_byte_for_byte(tmp_path, flags):
    assert_same_as_nemo(tmp_path, UNTIDY, 500, flags, **OPTIONS[flags])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "coverage"),
    [("de_tatoeba", 1024, 1.0), ("hi_commonvoice", 1024, 1.0), ("ja_commonvoice", 3000, 0.9995)],
)
def test_and_so_on_real_text(tmp_path, real_data, name, size, coverage):
    sentences = real_sentences(real_data, name, 5000)
    flags = f"--spe_character_coverage={coverage}"
    assert_same_as_nemo(tmp_path, sentences, size, flags, character_coverage=coverage)


def nemos_loader(folder, kind):
    from nemo.collections.common.tokenizers import AutoTokenizer, SentencePieceTokenizer

    from asrflow.acoustic.model.wordpiece import offline_wordpiece

    if kind != "wpe":
        return SentencePieceTokenizer(str(folder / "tokenizer.model"))
    with offline_wordpiece():
        return AutoTokenizer("bert-base-cased", vocab_file=str(folder / "vocab.txt"))


def assert_losses_are_nemos(folder, sentences, size, kind):
    tokenizer = built(folder, sentences, size, kind=kind)
    nemo = nemos_loader(folder, kind)
    assert nemo.vocab_size == len(tokenizer.pieces)
    ids = [nemo.text_to_ids(text) for text in sentences]
    decoded = [nemo.ids_to_text(row) for row in ids]
    assert ids == [tokenizer.encode(text) for text in sentences]
    assert decoded == [tokenizer.decode(row) for row in ids]
    fit = measure_fit(folder, manifest_of(folder / "train.json", sentences), "", workers=1)
    assert fit.changed_rows == sum(map(str.__ne__, sentences, decoded)) > 0
    return fit


@pytest.mark.parametrize("kind", ["word", "wpe"])
def test_reported_losses_are_those_of_nemos_loader(tmp_path, kind):
    awkward = ["Größe geht's", "i don't know, do not", "می\u200cخواهم", "ら" * 101, "[UNK] ##x"]
    size = 200 if kind == "wpe" else 40
    fit = assert_losses_are_nemos(tmp_path, [*GERMAN, *HINDI, *JAPANESE, *awkward], size, kind)
    assert kind == "word" or fit.lost_characters["\u200c"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["word", "wpe"])
@pytest.mark.parametrize("name", ["de_commonvoice", "hi_commonvoice", "ja_commonvoice"])
def test_and_so_are_those_on_real_text(tmp_path, real_data, name, kind):
    size = 2000 if kind == "wpe" else 300
    assert_losses_are_nemos(tmp_path, real_sentences(real_data, name, 500), size, kind)


@pytest.mark.parametrize(("subsampling", "factor"), [("striding", 4), ("dw_striding", 8)])
def test_frames_are_those_of_nemos_encoder(subsampling, factor):
    import torch
    from nemo.collections.asr.modules import AudioToMelSpectrogramPreprocessor, ConformerEncoder

    lengths = torch.tensor([1600, 1759, 1760, 1919, 1920, 2559, 2560, 2720, 7999, 8000])
    features, frames = AudioToMelSpectrogramPreprocessor()(
        input_signal=torch.rand(len(lengths), 8000), length=lengths
    )
    encoder = ConformerEncoder(64, 1, 16, subsampling=subsampling, subsampling_factor=factor)
    _, frames = encoder(audio_signal=features, length=frames)
    assert frames.tolist() == [encoder_frames(samples, factor) for samples in lengths.tolist()]


def test_the_frames_needed_are_the_fewest_with_a_finite_loss():
    import torch

    draw = random.Random(0)
    for _ in range(20):
        ids = draw.choices([1, 2], k=draw.randint(2, 9))
        needed = frames_needed(ids)
        losses = [
            torch.nn.functional.ctc_loss(torch.zeros(n, 1, 3), torch.tensor([ids]), [n], [len(ids)])
            for n in (needed - 1, needed)
        ]
        assert [loss.isfinite().item() for loss in losses] == [False, True]
