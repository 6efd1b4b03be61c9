"""What `auto` makes of a parent as large as Parakeet."""

import pytest

from asrflow.base.errors import UserError
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.recipe import Start
from tests.config.test_recipe import corpus

KNOWN = Start(has_parent=True)
NEW_LANGUAGE = Start(has_parent=True, has_new_head=True, is_new_language=True)


def adapted(hours, *overrides, start=KNOWN, d_model=1024):
    encoder = {"d_model": d_model, "n_layers": 24, "dropout": 0.1, "subsampling_factor": 8}
    parent = {"preprocessor": {"normalize": "per_feature"}, "encoder": encoder}
    config = compose_config(["init_from=parent.nemo", *overrides])
    return resolve_training(config, corpus(hours), parent, start)


@pytest.mark.parametrize(
    ("hours", "d_model", "overrides", "is_low_rank"),
    [
        (1, 1024, [], True),
        (1, 144, [], False),
        (500, 1024, [], False),
        (1, 1024, ["experiment=streaming"], False),
        (1, 1024, ["trainer.lora_rank=0"], False),
    ],
)
def test_low_rank_weights_are_for_a_large_parent_and_little_speech(
    hours, d_model, overrides, is_low_rank
):
    resolved = adapted(hours, *overrides, d_model=d_model)
    assert bool(resolved.config.trainer.lora_rank) == is_low_rank
    assert resolved.network["encoder"]["dropout"] == (0 if is_low_rank else 0.1)
    assert resolved.network["encoder"]["n_layers"] == 24


@pytest.mark.parametrize("start", [KNOWN, NEW_LANGUAGE])
@pytest.mark.parametrize("minutes", [0.5, 10, 30, 90])
def test_an_hour_or_so_takes_no_more_than_two_cores_serve_in_one(minutes, start):
    config = adapted(minutes / 60, start=start).config
    served = config.trainer.max_steps * config.batch.seconds
    assert 2 * 60 * minutes <= served <= 6.5 * 3600
    assert config.trainer.freeze_encoder_steps < config.trainer.max_steps / 2


def test_a_new_language_keeps_the_lower_layers_unless_told_how_many():
    def layers(*overrides):
        return adapted(1, *overrides, start=NEW_LANGUAGE).network["encoder"]["n_layers"]

    assert layers() == 20
    assert [layers(f"model.encoder.n_layers={count}") for count in (6, 24)] == [6, 24]
    with pytest.raises(UserError, match="the architecture comes from that model"):
        layers("model.encoder.n_layers=25")
