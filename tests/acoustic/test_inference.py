"""Log-probabilities, the beam search and long recordings, below the commands."""

import numpy as np
import pytest

from asrflow.acoustic.long_audio.pauses import Cutting, cut, measure_levels
from asrflow.lm.arpa import spell_tokens
from asrflow.lm.estimators import estimate_builtin
from asrflow.text.subtitles import Word
from tests.support.export import demo_rows, hybrid_of, small_convolutional_model
from tests.support.models.demo import MODEL

VOCAB_SIZE = 70


@pytest.fixture(scope="module")
def model():
    from asrflow.acoustic.model.model import AcousticModel

    return AcousticModel.restore(MODEL)


def test_padding_does_not_leak_into_log_probabilities(model):
    audio = demo_rows(1)[0].load_audio()
    audios = [audio[:length] for length in (len(audio), 16_001, 8_319, 700, 1)]
    for clip, batched in zip(audios, model.log_probs(audios), strict=True):
        np.testing.assert_allclose(model.log_probs([clip])[0], batched, atol=1e-3, rtol=0)


@pytest.fixture
def arpa(tmp_path):
    generator = np.random.default_rng(0)
    text = "".join(spell_tokens(generator.integers(30, 64, 9)) + "\n" for _ in range(80))
    (tmp_path / "text").write_text(text, encoding="utf-8")
    estimate_builtin(tmp_path / "text", tmp_path / "tokens.arpa", 4, [0, 0, 1])
    return tmp_path / "tokens.arpa"


def test_the_ngram_is_the_one_that_nemo_reads(arpa):
    import torch
    from nemo.collections.asr.parts.submodules.ngram_lm import NGramGPULanguageModel

    from asrflow.acoustic.decoding.ngram import read_ngram

    ours, stock = read_ngram(arpa, VOCAB_SIZE), NGramGPULanguageModel.from_arpa(arpa, VOCAB_SIZE)
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())


@pytest.mark.parametrize("remembered", [2**23, 20 * VOCAB_SIZE])
def test_a_batch_gives_what_stock_nemo_gives_for_each_row_alone(arpa, monkeypatch, remembered):
    import torch
    from nemo.collections.asr.parts.submodules.ctc_beam_decoding import BeamBatchedCTCInfer

    from asrflow.acoustic.decoding import beam

    monkeypatch.setattr(beam, "_REMEMBERED_SCORES", remembered)
    generator = torch.Generator().manual_seed(0)
    rows = [
        (2 * torch.randn(frames, VOCAB_SIZE + 1, generator=generator)).log_softmax(-1)
        for frames in (20, 3, 11, 1, 7)
    ]
    cpu = torch.device("cpu")
    search = beam.BeamSearch([(beam.load_ngram(arpa, VOCAB_SIZE, cpu), 1.5)], 2, 6, cpu)
    other = beam.BeamSearch([(search.scorers[0][0], 0.1)], -1, 6, cpu)
    mixed = search.best_by([other, *[search] * len(rows)], [rows[0], *rows])
    assert mixed[0].path.tolist() == other.best(rows[:1])[0].path.tolist() != mixed[1].path.tolist()
    paths = [found.path for found in mixed[1:]]
    stock = BeamBatchedCTCInfer(
        VOCAB_SIZE, 6, ngram_lm_alpha=1.5, beam_beta=2, ngram_lm_model=str(arpa)
    )
    for row, path in zip(rows, paths, strict=True):
        (hypotheses,) = stock(decoder_output=row[None], decoder_lengths=torch.tensor([len(row)]))
        tokens = [label for label in path.unique_consecutive().tolist() if label != VOCAB_SIZE]
        assert tokens == hypotheses[0].y_sequence.tolist()


class Clock:
    """In a model's place: each frame reports its first sample."""

    samples_per_frame = 640

    def log_probs(self, audios):
        import torch

        assert len(audios[0]) <= 4 * 16_000
        times = torch.from_numpy(audios[0][::640].copy())
        return [torch.stack([times, -times.sin().abs()], dim=1)]


@pytest.mark.parametrize("overlap", [0, 0.2, 2])
@pytest.mark.parametrize("samples", [5, 64_000, 64_001, 300_123])
def test_chunks_give_each_frame_once(samples, overlap):
    from asrflow.acoustic.long_audio.chunks import stitched_log_probs

    blocks = np.array_split(np.arange(samples, dtype=np.float32), 3)
    frames = np.concatenate(list(stitched_log_probs(Clock(), blocks, 4, overlap)))
    assert frames[:, 0].tolist() == list(range(0, samples, 640))


def noise(*segments):
    """From pairs of seconds and amplitude."""
    generator = np.random.default_rng(0)
    parts = [size * generator.standard_normal(round(16_000 * s)) for s, size in segments]
    return measure_levels([np.concatenate(parts).astype(np.float32)])[0]


def test_cuts_fall_in_the_longest_pauses_and_keep_a_margin():
    levels = noise((2, 0.001), (1, 0.1), (0.2, 0.001), (1, 0.1), (0.8, 0.001), (3, 0.1), (2, 0.001))
    assert cut(levels, Cutting(longest=400, lead=10)) == [(190, 450), (490, 830)]
    assert cut(levels, Cutting(longest=900, lead=10)) == [(190, 830)]


def test_steady_sound_is_never_cut_and_digital_silence_is_skipped():
    assert cut(noise((20, 0.001)), Cutting(400, 10)) == [(0, 2000)]
    assert cut(noise((20, 0)), Cutting(400, 10)) == []


def test_a_character_model_at_another_rate(tmp_path):
    import torch

    from asrflow.acoustic.decoding.ctc import CtcRecogniser
    from asrflow.acoustic.decoding.search import Hypothesis
    from asrflow.acoustic.long_audio.words import timed_words
    from asrflow.acoustic.model.model import AcousticModel

    small_convolutional_model(" ab今日", 8000).save_to(str(tmp_path / "characters.nemo"))
    model = AcousticModel.restore(tmp_path / "characters.nemo")
    assert (model.samples_per_frame, model.subsampling_factor) == (320, 2)

    # A doubled letter, and a letter that is held for two frames.
    path = torch.tensor([5, 1, 5, 1, 2, 2, 0, 2, 0, 3, 4])
    probabilities = 0.02 + 0.88 * torch.nn.functional.one_hot(path)
    probabilities[3, 1] = 0.5
    assert CtcRecogniser(model).texts([probabilities.log()]) == ["aab b 今日"]
    words = timed_words(model, 10, Hypothesis(path), probabilities.amax(-1))
    assert words[:2] == [Word("aab", 10.02, 10.12, 0.5), Word("b", 10.14, 10.16, 0.9)]
    assert [word.word for word in words[2:]] == ["今", "日"]


def test_a_hybrid_model_is_decoded_through_its_ctc_head(trained, model, tmp_path):
    from asrflow.acoustic.decoding.ctc import CtcRecogniser
    from asrflow.acoustic.model.model import AcousticModel

    hybrid_of(model.nemo, trained.tokenizer.path).save_to(str(tmp_path / "hybrid.nemo"))
    hybrid, audio = AcousticModel.restore(tmp_path / "hybrid.nemo"), demo_rows(1)[0].load_audio()
    expected, found = (
        CtcRecogniser(each).texts(each.log_probs([audio])) for each in (model, hybrid)
    )
    assert found == expected != [""]
    assert hybrid.pieces == model.pieces
