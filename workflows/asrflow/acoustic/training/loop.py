"""A training run, top to bottom."""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from nemo.core.classes.common import typecheck

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.model.transfer import initialise_from
from asrflow.acoustic.training import checkpoints
from asrflow.acoustic.training.between_steps import Supervisor
from asrflow.acoustic.training.cpu.layers import faster_on_cpu
from asrflow.acoustic.training.data.loader import StepDataset, serve
from asrflow.acoustic.training.data.sampler import Schedule
from asrflow.acoustic.training.distributed.rank import Placement
from asrflow.acoustic.training.distributed.trainer import join_ranks, make_trainer
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.memory import Capacity, probe
from asrflow.acoustic.training.optimiser import in_nemo_terms
from asrflow.acoustic.training.progress import Reporter
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.step import CtcModule, seed_everything_from
from asrflow.acoustic.training.validation import Validation, Validator
from asrflow.base.console import format_rate, format_seconds, note, progress, warn
from asrflow.base.files import write_json
from asrflow.base.signals import StopRequest


def train(job: TrainJob, stop: StopRequest) -> None:
    placement, folder = Placement.from_environment(job), RunFolder(job.run_folder)
    with placement.applied(), join_ranks(placement), ExitStack() as cleanup:
        saved = checkpoints.load_newest(folder)
        first_step = saved["global_step"] if saved else 0
        tally = checkpoints.Tally(**saved["tally"]) if saved else checkpoints.Tally()
        model = _starting_model(job, placement, saved)
        cleanup.enter_context(typecheck.disable_checks())
        if placement.device.type == "cpu":
            cleanup.enter_context(faster_on_cpu(model))
        index = np.load(folder.row_index)
        schedule = Schedule(
            index, job.batch.seconds, job.batch.buckets, job.augment.speeds, job.seed
        )
        capacity = probe(model, job, schedule, placement)
        module = CtcModule(model, job, placement)
        validator = Validator(job.dev_manifest, placement, capacity.device_seconds)

        reporter = None
        if placement.leads:
            folder.rewind_to(first_step)
            _announce(module, schedule, capacity, first_step)
            bar = cleanup.enter_context(progress("Training", job.max_steps, "steps", first_step))
            reporter = cleanup.enter_context(closing(Reporter(job, tally, first_step, bar)))
        supervisor = Supervisor(module, tally, validator, stop, reporter)
        trainer = make_trainer(placement, job.max_steps - first_step, supervisor, folder.path)
        if saved:
            module.steps_done = first_step
            module.optimiser.load_state_dict(saved["optimizer_states"][0])
            if saved["precision"]:
                trainer.precision_plugin.load_state_dict(saved["precision"])
            saved.clear()

        if not supervisor.is_finished:
            dataset = StepDataset(job, index, schedule, placement, capacity.device_seconds)
            with closing(serve(dataset, range(first_step, job.max_steps), placement)) as batches:
                trainer.fit(module, batches)

        final, description = _choose_final_weights(module, tally, validator)
        if placement.leads:
            note(f"The final model is {description}: dev WER {format_rate(final.counts.wer)}.\n")
            if tally.skipped_steps:
                warn(f"{tally.skipped_steps:,} steps were skipped: their gradient was not finite.")
            AcousticModel(model.cpu()).save(folder.model)
            metrics = _metrics(module, tally, final)
            metrics |= {"resumed_from_step": first_step, "final_model": description}
            write_json(folder.result_file, metrics)


def _starting_model(job: TrainJob, placement: Placement, saved: dict[str, Any] | None) -> Any:
    seed_everything_from(job.seed, device=placement.device)
    optim = in_nemo_terms(job.optim, job.network["encoder"]["d_model"])
    model = AcousticModel.build(job.network | {"optim": optim}, job.tokenizer_folder)
    # Otherwise every forward pass waits for all ranks, and they differ in their number of passes.
    model.encoder.sync_max_audio_length = False
    if saved:
        model.nemo.load_state_dict(saved["state_dict"])
    elif job.init_from:
        outcome = initialise_from(AcousticModel.restore(job.init_from), model)
        if placement.leads:
            note(outcome)
    return model.nemo.to(placement.device).train()


def _announce(module: CtcModule, schedule: Schedule, capacity: Capacity, first_step: int) -> None:
    job, placement = module.job, module.placement
    if first_step:
        note(f"Resuming from the checkpoint of step {first_step:,}.")
    expected = ""
    if speed := capacity.audio_seconds_per_second:
        audio = (job.max_steps - first_step) * job.batch.seconds
        expected = f" Expected time: about {format_seconds(audio / speed / placement.world_size)}."
    note(
        f"Training {_parameters(module):,} parameters for {job.max_steps:,} steps "
        f"({job.max_steps / schedule.steps_an_epoch:.1f} epochs) on {placement.world_size} × "
        f"{placement.device.type}, {placement.precision}.{expected}\n"
        f"Curves: tensorboard --logdir {job.workspace}"
    )


def _choose_final_weights(
    module: CtcModule, tally: checkpoints.Tally, validator: Validator
) -> tuple[Validation, str]:
    """Leave the model with the mean of the best weights if that wins on dev, else the best."""
    folder = RunFolder(module.job.run_folder)
    # Falling back on an older checkpoint can name weights that have been pruned since.
    steps = [step for _, step in tally.best if folder.best_weights(step).exists()]
    candidates = {f"the best checkpoint, of step {steps[0]:,}": steps[:1]}
    if len(steps) > 1:
        listed = ", ".join(map(str, sorted(steps)))
        candidates[f"the average of the {len(steps)} best checkpoints (steps {listed})"] = steps
    model, scored = module.model.to(module.placement.device), []
    for description, members in candidates.items():
        weights = checkpoints.average([folder.best_weights(step) for step in members])
        model.load_state_dict(weights)
        scored.append((validator.validate(AcousticModel(model)), description, weights))
    result, description, weights = min(
        scored, key=lambda s: s[0].sort_key(module.job.select_by_cer)
    )
    model.load_state_dict(weights)
    return result, description


def _parameters(module: CtcModule) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _metrics(module: CtcModule, tally: checkpoints.Tally, final: Validation) -> dict[str, Any]:
    placement = module.placement
    return {
        "steps": module.steps_done,
        "stopped_early": module.steps_done < module.job.max_steps,
        "skipped_steps": tally.skipped_steps,
        "val_wer": final.counts.wer,
        "val_cer": final.counts.cer,
        "val_rows": final.rows,
        "val_words": final.counts.words,
        "audio_seconds": round(tally.audio_seconds, 1),
        "audio_seconds_per_second": tally.audio_seconds / tally.step_seconds,
        "padding": 1 - tally.audio_seconds / tally.padded_seconds,
        "data_wait": tally.wait_seconds / tally.step_seconds,
        "training_seconds": round(tally.seconds, 1),
        "parameters": _parameters(module),
        "accelerator": placement.device.type,
        "devices": placement.world_size,
        "threads": placement.threads,
        "precision": placement.precision,
    }
