"""The ranks' exchange of gradients, on two real ranks."""

import json

import pytest

from asrflow.acoustic.training import fit
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.files import read_json_lines
from tests.support.training import before_each_step, on_two_ranks, result_of

WITH_NO_CHANCE = (
    *("network.encoder.dropout=0", "network.preprocessor.dither=0"),
    *("network.spec_augment.freq_masks=0", "network.spec_augment.time_masks=0"),
    *("trainer.max_steps=4", "optim.sched.warmup_steps=1", "trainer.log_every_n_steps=1"),
    # DDP's first bucket takes a megabyte.
    *("network.encoder.d_model=96", "network.encoder.n_layers=3", "batch.device_seconds=3"),
)


def losses(job):
    return [r["loss"] for r in read_json_lines(RunFolder(job.run_folder).history) if "loss" in r]


def lowest_trained_weight(learner):
    return learner.model.layers[1].feed_forward1.linear1.weight


@pytest.fixture
def alone(job_with):
    """The losses of one rank, in a run whose encoder thaws after a step."""
    settings = (*WITH_NO_CHANCE, "trainer.freeze_layers=1", "trainer.freeze_encoder_steps=1")
    result_of(job := job_with(*settings))
    return settings, losses(job)


def test_what_trains_is_exchanged_once_from_within_the_last_backward_pass(job_with, alone):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    def work(_rank):
        events, expected = [], {}

        def exchange(group, bucket):
            events.append(bucket.buffer().numel())
            return allreduce_hook(group, bucket)

        def watch_the_last_step(learner, batch):
            if learner.steps_done == 3:
                learner.objective._forward_module.register_comm_hook(None, exchange)
                lowest_trained_weight(learner).register_hook(lambda _: events.append("lowest"))
                expected.update(passes=len(batch.micro_batches), size=learner.trained_count)
                assert learner.trained_count < 0.7 * learner.model.parameter_count

        with before_each_step(watch_the_last_step):
            fit(job)
        before = expected["passes"] - 1
        assert before
        assert events[:before] == ["lowest"] * before
        assert events[before:].index("lowest") > 0
        assert sum(size for size in events if size != "lowest") == expected["size"]

    job = job_with(*alone[0])
    on_two_ranks(work)
    assert losses(job) == pytest.approx(alone[1], rel=1e-5)


def test_a_rank_that_runs_out_of_memory_in_the_exchange_costs_no_step(job_with, alone, capfd):
    import torch

    def work(rank):
        def fail_once(learner, _batch):
            def fail(_gradient):
                if learner.objective._forward_module.require_backward_grad_sync:
                    hook.remove()
                    raise torch.OutOfMemoryError("CUDA out of memory.")

            if rank == 1 and learner.steps_done == 2:
                hook = lowest_trained_weight(learner).register_hook(fail)

        with before_each_step(fail_once):
            fit(job)

    job = job_with(*alone[0])
    on_two_ranks(work)
    assert "rank 1 ran out of memory in step 3" in capfd.readouterr().err
    assert losses(job) == pytest.approx(alone[1], rel=1e-5)


@pytest.mark.slow
def test_a_transducer_with_low_rank_weights_trains_on_two_ranks(job_with, model_with, tmp_path):
    """DDP would fail on any weight that trains and gets no gradient."""
    from asrflow.acoustic.heads import transducer

    model_with().save(parent := tmp_path / "parent.nemo")
    head = transducer.sections(job_with().network["encoder"], None)
    settings = (f"network={json.dumps(head)}", f"init_from={parent}", "has_new_head=true")
    settings += ("trainer.lora_rank=2", "trainer.precision=bf16", "trainer.interctc_weight=0")
    settings += ("trainer.recompute_activations=true", "trainer.log_every_n_steps=1")
    job = job_with(*settings, "trainer.max_steps=6", "trainer.freeze_encoder_steps=2")
    on_two_ranks(lambda _: fit(job))
    assert losses(job)[-1] < losses(job)[0]
