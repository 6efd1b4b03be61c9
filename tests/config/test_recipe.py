import itertools

import pytest

from asrflow.base.errors import UserError
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.recipe import CorpusFacts, choose_vocab_size


def corpus(hours, alphabet_size=30, characters_a_second=14):
    seconds = hours * 3600
    return CorpusFacts(hours, int(seconds / 5), int(seconds * characters_a_second), alphabet_size)


def resolved(hours, *overrides):
    return resolve_training(compose_config(overrides), corpus(hours)).config


def test_ten_minutes_get_a_tiny_local_model_and_a_small_vocabulary():
    config = resolved(1 / 6)
    assert (config.model.encoder.d_model, config.model.encoder.att_context_size) == (96, (4, 4))
    assert choose_vocab_size(corpus(1 / 6)).value <= 48
    assert 10 <= config.batch.seconds <= 30
    assert 500 <= config.trainer.max_steps <= 5000
    assert 50 <= config.model.optim.sched.warmup_steps <= 300
    assert 2e-3 <= config.model.optim.lr <= 3e-3


def test_ten_thousand_hours_get_about_nvidias_recipe():
    config = resolved(10_000)
    encoder = config.model.encoder
    assert (encoder.d_model, encoder.n_layers, encoder.att_context_size) == (512, 18, (-1, -1))
    assert choose_vocab_size(corpus(10_000)).value == 1024
    assert config.batch.seconds >= 2000
    assert 100_000 <= config.trainer.max_steps <= 1_000_000
    assert config.model.optim.sched.warmup_steps == 10_000
    assert config.model.optim.lr == pytest.approx(2.0 / (512 * 10_000) ** 0.5, rel=0.25)


def test_more_speech_never_gets_less():
    defaults = compose_config()

    def amounts(hours):
        config = resolve_training(defaults, corpus(hours)).config
        audio = config.batch.seconds * config.trainer.max_steps
        vocabulary = choose_vocab_size(corpus(hours)).value
        return config.model.encoder.d_model, vocabulary, config.batch.seconds, audio

    for less, more in itertools.pairwise(map(amounts, (1.5**n / 6 for n in range(28)))):
        # The steps are rounded to two digits.
        assert all(a <= 1.05 * b for a, b in zip(less, more, strict=True))


def test_muon_is_for_narrow_models_from_scratch_and_halves_their_steps():
    muon, adamw = resolved(1), resolved(1, "model.optim.name=adamw")
    assert (muon.model.optim.name, muon.model.optim.weight_decay) == ("muon", 0.1)
    assert adamw.model.optim.weight_decay == 1e-3
    assert adamw.trainer.max_steps == 2 * muon.trainer.max_steps
    small, medium = resolved(50), resolved(200)
    assert (small.model.optim.name, small.trainer.interctc_weight) == ("muon", 0.3)
    assert (medium.model.optim.name, medium.trainer.interctc_weight) == ("adamw", 0)
    tiny = resolve_training(compose_config(), corpus(1)).network
    assert resolve_training(compose_config(), corpus(1), tiny).config.model.optim.name == "adamw"


def test_interctc_is_refused_where_the_decoder_cannot_read_the_middle_layer():
    parent = resolve_training(compose_config(), corpus(1)).network
    parent["encoder"]["feat_out"] = 512
    assert resolve_training(compose_config(), corpus(1), parent).config.trainer.interctc_weight == 0
    with pytest.raises(UserError, match="interctc_weight=0"):
        resolve_training(compose_config(["trainer.interctc_weight=0.3"]), corpus(1), parent)


def test_the_vocabulary_holds_a_large_alphabet():
    assert choose_vocab_size(corpus(0.5, alphabet_size=1500, characters_a_second=6)).value == 1502


def test_eightfold_subsampling_gets_longer_pieces():
    assert choose_vocab_size(corpus(1), 8).value >= 128 > choose_vocab_size(corpus(1)).value


def test_the_warmup_follows_a_shorter_run():
    assert resolved(1000, "trainer.max_steps=50").model.optim.sched.warmup_steps == 5


def test_each_value_can_be_overridden_and_only_the_others_are_explained():
    overrides = ["model.encoder.n_layers=2", "model.optim.lr=0.01", "batch.seconds=33"]
    result = resolve_training(compose_config(overrides), corpus(1))
    config = result.config
    assert (config.model.encoder.n_layers, config.model.encoder.d_model) == (2, 96)
    assert (config.model.optim.lr, config.batch.seconds) == (0.01, 33)
    reasons = {choice.key: choice.reason for choice in result.choices}
    assert all(reasons[key] for key in ("model", "trainer.max_steps"))
    assert not {"model.optim.lr", "batch.seconds"} & reasons.keys()


def test_auto_equals_the_size_that_it_names():
    by_name = resolve_training(compose_config(["model=conformer_ctc_medium"]), corpus(200))
    assert resolve_training(compose_config(), corpus(200)).network == by_name.network


def test_published_only_holds_a_small_corpus_to_nvidias_small_model():
    encoder = resolved(0.3, "model.published_only=true").model.encoder
    assert (encoder.d_model, encoder.att_context_size) == (176, (-1, -1))


def test_a_warmup_longer_than_the_run_is_refused():
    with pytest.raises(UserError, match="warmup_steps=500 is longer than the run"):
        resolved(1, "trainer.max_steps=100", "model.optim.sched.warmup_steps=500")


def test_fine_tuning_is_shorter_and_gentler():
    scratch = resolve_training(compose_config(), corpus(50))
    tuning = resolve_training(compose_config(), corpus(50), scratch.network)
    assert tuning.network == scratch.network
    assert tuning.config.trainer.max_steps < scratch.config.trainer.max_steps
    assert tuning.config.model.optim.lr < scratch.config.model.optim.lr


def test_faster_speech_gets_longer_pieces():
    assert choose_vocab_size(corpus(5), 8).value < choose_vocab_size(corpus(5, 30, 20), 8).value


def test_effort_multiplies_the_steps_and_the_schedule_follows():
    usual, long = resolved(1), resolved(1, "effort=4")
    assert long.trainer.max_steps == 4 * usual.trainer.max_steps
    assert long.model.optim.sched.warmup_steps == 4 * usual.model.optim.sched.warmup_steps


@pytest.mark.parametrize(
    ("hours", "widths"),
    {1.5: [96, 96, 144], 5: [144, 144, 144], 10: [144, 176, 176], 60: [176, 176, 256]}.items(),
)
def test_the_size_follows_the_effort_as_far_as_the_speech_allows(hours, widths):
    efforts = ("effort=0.25", "effort=1", "effort=4")
    assert [resolved(hours, effort).model.encoder.d_model for effort in efforts] == widths


@pytest.mark.parametrize(("more", "steps"), [([], 360), (["trainer.max_steps=100"], 100)])
def test_max_epochs_counts_unless_max_steps_is_shorter(more, steps):
    config = resolved(1, "trainer.max_epochs=2", "batch.seconds=20", "augment.speeds=[1]", *more)
    assert config.trainer.max_steps == steps


def test_the_large_batch_recipe_sees_as_much_audio_in_fewer_steps():
    usual, large = resolved(100), resolved(100, "experiment=large_batch")
    assert large.batch.seconds == pytest.approx(4 * usual.batch.seconds, rel=0.05)
    assert large.trainer.max_steps == pytest.approx(usual.trainer.max_steps / 4, rel=0.05)


def test_a_streaming_model_gets_several_lookaheads_and_no_normalisation_by_row():
    network = resolve_training(compose_config(["experiment=streaming"]), corpus(1)).network
    assert len({right for _, right in network["encoder"]["att_context_size"]}) == 3
    assert network["preprocessor"]["normalize"] == "NA"


def test_a_few_hours_get_a_wider_model_and_about_an_hour_of_a_cpu():
    config = resolved(5.3)
    assert (config.model.encoder.d_model, choose_vocab_size(corpus(5.3)).value) == (144, 128)
    assert config.trainer.max_steps * config.batch.seconds == pytest.approx(100 * 3600, 0.02)
    assert resolved(5.3, "model.published_only=true").model.encoder.d_model == 176


@pytest.mark.parametrize("factor", [4, 8])
def test_a_small_streaming_models_chunks_last_as_long_at_any_frame_rate(factor):
    encoder = resolved(
        1, "experiment=streaming", f"model.encoder.subsampling_factor={factor}"
    ).model.encoder
    chunks = [10 * factor * (right + 1) for _, right in encoder.att_context_size]
    assert chunks == [640, 320, 160]


def test_masks_start_late_on_a_few_hours_from_scratch():
    network = resolve_training(compose_config(), corpus(5)).network
    tuning = resolve_training(compose_config(), corpus(5), network).config
    assert resolved(5).augment.unmasked_steps == resolved(5).trainer.max_steps // 5
    assert resolved(1).augment.unmasked_steps == tuning.augment.unmasked_steps == 0


def test_only_a_long_run_from_scratch_on_a_few_hours_is_distorted():
    network = resolve_training(compose_config(), corpus(5)).network
    tuning = resolve_training(compose_config(), corpus(5), network).config
    assert resolved(5).augment.distortion == 1
    for config in (resolved(5, "effort=0.25"), resolved(1), resolved(50), tuning):
        assert config.augment.distortion == 0
