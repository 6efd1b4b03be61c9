import pytest

from tests.support.training import before_each_step, result_of


def distorted(features, lengths, strength, keeps_time=False):
    import torch

    from asrflow.acoustic.training.transforms import distortion

    torch.manual_seed(0)
    return distortion.distorted(features, torch.tensor(lengths), strength, keeps_time)


@pytest.mark.parametrize("lengths", [[300, 170, 1], [1], [2, 2]])
def test_rows_change_with_the_strength_and_their_padding_does_not(lengths):
    import torch

    shape, generator = (len(lengths), 80, max(lengths)), torch.Generator().manual_seed(1)
    is_speech = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None, None]
    features = torch.randn(shape, generator=generator) * is_speech
    changes = [distorted(features, lengths, strength) - features for strength in (0, 0.1, 1)]
    none, slight, full = (change.abs().mean() for change in changes)
    assert none < 1e-4 < slight < full < 1
    assert not (changes[-1] * ~is_speech).any()


def test_a_sound_moves_but_stays_near_its_time_and_band():
    import torch

    features = torch.zeros(16, 80, 400)
    features[:, 59:62, 99:102] = 1000
    loudest = distorted(features, [400] * 16, 1).flatten(1).argmax(1)
    bands, frames = loudest // 400, loudest % 400
    assert 1 < (bands - 60).abs().max() <= 6
    assert 1 < (frames - 100).abs().max() <= 15
    in_place = distorted(features, [400] * 16, 1, keeps_time=True).flatten(1).argmax(1)
    assert (in_place % 400 - 100).abs().max() <= 1


def test_it_starts_with_the_masks_and_works_around_the_features_mean(job_with, monkeypatch):
    from asrflow.acoustic.training.transforms import distortion

    steps, means = [], {}

    def noting(features, lengths, *_):
        means[steps[-1]] = features[0, :, : lengths[0]].mean()
        return features

    monkeypatch.setattr(distortion, "distorted", noting)
    job = job_with(
        *("trainer.max_steps=3", "optim.sched.warmup_steps=0", "augment.unmasked_steps=2"),
        *("augment.distortion=1", "network.preprocessor.normalize=NA", "trainer.feature_mean=-10"),
    )
    with before_each_step(lambda learner, _: steps.append(learner.steps_done + 1)):
        result_of(job)
    assert means.keys() == {3}
    assert abs(means[3]) < 4
