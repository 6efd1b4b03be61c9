"""A training run, top to bottom. All ranks decide alike; only the first writes files."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import compress

import numpy as np
from nemo.core.classes.common import typecheck

from asrflow.acoustic.gpus import triton_obstacle
from asrflow.acoustic.training import checkpoints
from asrflow.acoustic.training.data.loader import StepBatch, StepDataset, serve
from asrflow.acoustic.training.data.sampler import Sampler
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.final_weights import choose_final_weights
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.memory import explaining_lack_of_memory, probe
from asrflow.acoustic.training.optimiser import (
    restore_optimiser,
)
from asrflow.acoustic.training.reporting.progress import Reporter
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.start import starting_model
from asrflow.acoustic.training.state import RunState
from asrflow.acoustic.training.step import Learner
from asrflow.acoustic.training.transforms import TransformSettings, transformed
from asrflow.acoustic.training.validation import Validator
from asrflow.base.console import note
from asrflow.base.signals import STOP_SIGNALS, Interrupted, StopRequest


def train(job: TrainJob, stop: StopRequest) -> None:
    rank, folder = Rank.from_environment(job), RunFolder(job.run_folder)
    with rank.applied(), rank.joined(job), typecheck.disable_checks(), ExitStack() as cleanup:
        cleanup.enter_context(explaining_lack_of_memory(job))
        saved = rank.from_first(lambda: checkpoints.load_newest(folder))
        model = starting_model(job, rank, saved)
        index = np.load(folder.row_index)
        speeds, seed = job.augment.speeds, job.sampling_seed
        sampler = Sampler(index, job.batch.seconds, job.batch.buckets, speeds, seed)

        with transformed(model, TransformSettings.of(job)) as transforms:
            learner = Learner(model, job, rank, transforms)
            device_seconds = probe(
                learner.objective, learner.add_gradient, learner.runner, job, sampler, rank
            )
            if (earlier := job.optimiser_from) and not saved:
                restore_optimiser(
                    learner.optimiser, rank.from_first(partial(checkpoints.load, earlier))
                )
            fresh = RunState(owes_validation=job.trainer.compare_with_start)
            state = checkpoints.resume(saved, learner) if saved else fresh
            # Not for `auto`: Inductor makes a graph for each length, and gives up after eight.
            if job.trainer.compile is True:
                _compile(learner)
            dataset = StepDataset(job, index, sampler, rank, device_seconds)
            validator = Validator(job.dev_manifest, dataset, rank, device_seconds)
            reporter = None
            if rank.is_first:
                folder.rewind_to(learner.steps_done, with_validation=not state.owes_validation)
                reporter = Reporter(learner, state, sampler.steps_an_epoch)
                cleanup.callback(reporter.close)
            with closing(serve(dataset, range(learner.steps_done, job.max_steps), rank)) as batches:
                _take_steps(learner, state, batches, validator, reporter, stop)
            learner.end_exchange()
            final, description = choose_final_weights(learner, state, validator)
            if reporter:
                model.nemo.cpu()
                learner.frozen.make_exact()

        if reporter:
            model.save(folder.model)
            # The moments of low-rank weights mean nothing once those are merged.
            if not job.trainer.lora_rank:
                checkpoints.save(learner.optimiser.state_dict(), folder.optimiser)
            reporter.finish(final, description)


def _take_steps(
    learner: Learner,
    state: RunState,
    batches: Iterator[StepBatch],
    validator: Validator,
    reporter: Reporter | None,
    stop: StopRequest,
) -> None:
    """Until the last step or the end of patience. A signal ends it sooner, with a checkpoint."""
    job, saving = learner.job, learner.job.checkpoint
    seconds_between_saves = 60 * (saving.every_n_minutes or math.inf)
    last_saved, stop_signal = time.monotonic(), 0

    def vote() -> list[float]:
        """One rank's clock or signal decides for all."""
        is_overdue = time.monotonic() - last_saved > seconds_between_saves
        return [is_overdue, *(stop.signal_number == number for number in STOP_SIGNALS)]

    def validate() -> None:
        step, result = learner.steps_done, learner.validate(validator)
        state.count_validation(job, step, result)
        if reporter:
            reporter.validation(step, result)
            if step in state.candidate_steps:
                writer.best_weights()

    with closing(checkpoints.Writer(learner)) as writer:
        if state.owes_validation:
            validate()
        while not stop_signal and not state.is_finished(job, learner.steps_done):
            started, cpu_before = time.monotonic(), time.process_time()
            batch = next(batches)
            state.wait_seconds += time.monotonic() - started
            result, step = learner.step(batch, vote), learner.steps_done
            overdue, *signalled = result.votes
            stop_signal = next(compress(STOP_SIGNALS, signalled), 0)
            writer.check()
            state.count_step(batch, time.monotonic() - started, time.process_time() - cpu_before)
            state.count_skip(job, step, result.was_skipped)
            if reporter:
                reporter.step(step, result.loss, result.lr)

            started, is_last = time.monotonic(), step == job.max_steps
            state.owes_validation = step % job.trainer.val_check_interval == 0 or is_last
            is_due = saving.every_n_steps and step % saving.every_n_steps == 0
            if state.owes_validation or is_due or overdue or stop_signal:
                if reporter:
                    writer.checkpoint(state)
                    reporter.write_status(step)
                last_saved = time.monotonic()
            if state.owes_validation and (is_last or not stop_signal):
                validate()
            state.seconds += time.monotonic() - started
        # No rank may end the job while the first still writes.
        writer.wait()
        learner.rank.sum_over_ranks([0])

    if not state.is_finished(job, learner.steps_done):
        raise Interrupted(
            f"stopped by {signal.Signals(stop_signal).name} after step {learner.steps_done:,} of "
            f"{job.max_steps:,}. The checkpoint is saved, and the same command resumes.",
            stop_signal,
        )


def _compile(learner: Learner) -> None:
    settings, on_gpu = learner.job.trainer, learner.rank.device.type == "cuda"
    cpu_obstacle = "it takes trainer.fast_cpu_layers=false" if settings.fast_cpu_layers else None
    obstacle = triton_obstacle() if on_gpu else cpu_obstacle
    if learner.rank.is_first:
        note(
            f"Training without torch.compile: {obstacle}."
            if obstacle
            else "Compiling the encoder's layers, which makes the first steps slow."
        )
    if not obstacle:
        learner.runner.compile()
