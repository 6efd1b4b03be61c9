import numpy as np
import pytest

from asrflow.acoustic.training.data.index import ENTRY

SPEEDS = [0.9, 1.0, 1.1]


def index_of(durations):
    index = np.zeros(len(durations), ENTRY)
    index["duration"], index["weight"] = durations, 1
    index["frames"], index["frames_needed"] = np.ceil(np.multiply(durations, 25)), 1
    return index


def sampler_of(*arguments):
    from asrflow.acoustic.training.data.sampler import Sampler

    return Sampler(*arguments)


def epoch(sampler, number):
    size = sampler.steps_an_epoch
    return [sampler.rows_at(step) for step in range(number * size, (number + 1) * size)]


def numbers_in(batches):
    return np.concatenate([batch.numbers for batch in batches])


@pytest.mark.parametrize("seed", range(30))
def test_an_epoch_serves_every_row_once(seed):
    rng = np.random.default_rng(seed)
    durations = rng.uniform(0.1, 20, rng.choice([1, 2, 7, 300])).round(rng.choice([0, 3])) + 0.1
    sampler = sampler_of(index_of(durations), rng.choice([1, 40, 5000]), 30, SPEEDS, seed)
    for number in (0, 3):
        batches = epoch(sampler, number)
        assert all(len(batch) for batch in batches)
        assert sorted(numbers_in(batches)) == list(range(len(durations)))


def test_batches_hold_the_asked_audio_with_little_padding():
    durations = np.random.default_rng(0).gamma(4, 1.5, 3000).clip(0.5, 20)
    batches = epoch(sampler_of(index_of(durations), 120, 30, SPEEDS, 0), 1)
    seconds = np.array([batch.durations.sum() for batch in batches])
    assert seconds.mean() == pytest.approx(120, rel=0.02)
    assert seconds.max() < 160
    assert seconds.sum() / sum(len(batch) * batch.durations[0] for batch in batches) > 0.93


def test_a_step_is_found_without_the_steps_before_it():
    index = index_of(np.random.default_rng(0).uniform(1, 9, 200))
    walked, fresh, other = (sampler_of(index, 30, 10, SPEEDS, seed) for seed in (1, 1, 2))
    first, second = numbers_in(epoch(walked, 0)), numbers_in(epoch(walked, 1))
    assert first.tolist() != second.tolist()
    far = 10**9
    assert fresh.rows_at(far).numbers.tolist() == walked.rows_at(far).numbers.tolist()
    assert fresh.rows_at(far).numbers.tolist() != other.rows_at(far).numbers.tolist()


def test_weights_repeat_and_thin_out_rows():
    index = index_of(np.full(300, 2.0))
    index["weight"] = np.repeat([1, 2.5, 0.1], 100)
    sampler = sampler_of(index, 20, 10, [1.0], 0)
    served = [numbers_in(epoch(sampler, number)) for number in range(2)]
    assert [np.bincount(numbers // 100).tolist() for numbers in served] == [[100, 250, 10]] * 2
    assert set(served[0]) != set(served[1])


def test_rows_that_ctc_cannot_align_are_left_out_or_not_sped_up():
    index = index_of(np.full(3, 2.0))
    index["frames_needed"] = [51, 50, 10]
    [rows] = epoch(sampler_of(index, 100, 10, [1.1], 0), 0)
    assert dict(zip(rows.numbers, rows.speeds, strict=True)) == {1: 1.0, 2: 1.1}


def test_micro_batches_fit_the_device_and_keep_every_row():
    from asrflow.acoustic.training.data.sampler import split_into_micro_batches

    rows = sampler_of(index_of(np.linspace(2, 6, 25)), 1000, 1, [1.0], 0).rows_at(0)
    micro_batches = split_into_micro_batches(rows, 20)
    assert numbers_in(micro_batches).tolist() == rows.numbers.tolist()
    assert max(len(part) * part.durations[0] for part in micro_batches) <= 20


def test_the_largest_batches_cover_the_longest_row_at_the_slowest_speed():
    sampler = sampler_of(index_of(np.linspace(1, 18, 400)), 60, 10, SPEEDS, 0)
    largest = sampler.largest_batches()
    assert largest[0][1] == pytest.approx(20)
    assert max(rows for rows, _ in largest) == max(map(len, epoch(sampler, 5)))


def test_the_dataset_can_be_sent_to_a_forkservers_worker(small):
    import pickle

    import numpy as np

    from asrflow.acoustic.training.data.loader import StepDataset
    from asrflow.acoustic.training.data.sampler import Sampler
    from asrflow.acoustic.training.distributed.rank import Rank
    from asrflow.acoustic.training.run_folder import RunFolder

    index = np.load(RunFolder(small.run_folder).row_index)
    sampler = Sampler(index, small.batch.seconds, small.batch.buckets, small.augment.speeds, 0)
    dataset = StepDataset(small, index, sampler, Rank.from_environment(small), 100)
    sent = pickle.loads(pickle.dumps(dataset))
    assert sent[3].micro_batches[0].tokens.equal(dataset[3].micro_batches[0].tokens)
