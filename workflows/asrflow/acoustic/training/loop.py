"""A training run, top to bottom."""

from contextlib import ExitStack, closing

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import SingleDeviceStrategy
from nemo.core.classes.common import typecheck

from asrflow.acoustic.gpus import triton_obstacle
from asrflow.acoustic.heads import head_of
from asrflow.acoustic.model.info import normalises_features
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.model.transfer import ParentWeights, transfer_encoder
from asrflow.acoustic.training import checkpoints
from asrflow.acoustic.training.between_steps import BetweenSteps
from asrflow.acoustic.training.checkpoints import RunState
from asrflow.acoustic.training.cpu import faster_on_cpu
from asrflow.acoustic.training.data.loader import StepDataset, serve
from asrflow.acoustic.training.data.sampler import Sampler
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.final_weights import choose_final_weights
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.layers.centring import CentredInput
from asrflow.acoustic.training.layers.distortion import distorting
from asrflow.acoustic.training.layers.features import features_without_waiting
from asrflow.acoustic.training.layers.norm import running_norms
from asrflow.acoustic.training.layers.runner import LayerRunner
from asrflow.acoustic.training.memory import explaining_lack_of_memory, probe
from asrflow.acoustic.training.optimiser import in_nemo_terms, restore_optimiser
from asrflow.acoustic.training.progress import Reporter
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.step import CtcModule, seed_everything_from
from asrflow.acoustic.training.validation import Validator
from asrflow.base.console import note
from asrflow.base.signals import StopRequest

# Compiling takes a minute or two, and may save some 30 ms a step.
_STEPS_WORTH_COMPILING = 5000


def train(job: TrainJob, stop: StopRequest) -> None:
    rank, folder = Rank.from_environment(job), RunFolder(job.run_folder)
    with rank.applied(), rank.joined(job), typecheck.disable_checks(), ExitStack() as cleanup:
        cleanup.enter_context(explaining_lack_of_memory(job))
        saved = rank.from_first(lambda: checkpoints.load_newest(folder))
        model = _starting_model(job, rank, resumes=bool(saved))
        module, trainer = _module(model, job, rank, cleanup), make_trainer(rank, folder)
        index = np.load(folder.row_index)
        speeds, seed = job.augment.speeds, job.sampling_seed
        sampler = Sampler(index, job.batch.seconds, job.batch.buckets, speeds, seed)
        device_seconds = probe(model, job, sampler, rank, module.runner)
        if (earlier := job.optimiser_from) and not saved:
            restore_optimiser(module.optimiser, rank.from_first(lambda: checkpoints.load(earlier)))
        state = checkpoints.resume(saved, module, trainer) if saved else RunState()
        _compile_where_it_pays(module)
        dataset = StepDataset(job, index, sampler, rank, device_seconds)
        validator = Validator(job.dev_manifest, dataset, rank, device_seconds)
        reporter = None
        if rank.is_first:
            folder.rewind_to(module.steps_done, with_validation=not state.owes_validation)
            reporter = cleanup.enter_context(closing(Reporter(module, state)))
            reporter.start(sampler.steps_an_epoch)

        writer = cleanup.enter_context(closing(checkpoints.Writer(module)))
        between_steps = BetweenSteps(module, state, validator, stop, reporter, writer)
        between_steps.validate_if_owed()
        if not between_steps.is_finished:
            trainer.callbacks.append(between_steps)
            with closing(serve(dataset, range(module.steps_done, job.max_steps), rank)) as batches:
                trainer.fit(module, batches)
        between_steps.wait_for_files()

        final, description = choose_final_weights(module, state, validator)
        if reporter:
            model.nemo.cpu()
            model.save(folder.model)
            checkpoints.save(module.optimiser.state_dict(), folder.optimiser)
            reporter.finish(final, description, sampler.steps_an_epoch)


def make_trainer(rank: Rank, folder: RunFolder) -> Trainer:
    """For one device: the ranks are already started, and the step exchanges their gradients."""
    return Trainer(
        accelerator=rank.device.type,
        devices=1 if rank.device.index is None else [rank.device.index],
        strategy=SingleDeviceStrategy(rank.device),
        plugins=[LightningEnvironment()],  # or it would read Slurm's variables itself
        precision=rank.precision,
        max_epochs=1,  # the loader serves every step that is left
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        default_root_dir=folder.path,
    )


def _starting_model(job: TrainJob, rank: Rank, resumes: bool) -> AcousticModel:
    seed_everything_from(job.seed, device=rank.device)
    optim = in_nemo_terms(job.optim, job.network["encoder"]["d_model"])
    head = head_of(job.network)
    model = head.build(job.network | {"optim": optim}, job.tokenizer_folder)
    # Otherwise each forward pass waits for all ranks, whose numbers of micro-batches differ.
    model.encoder.sync_max_audio_length = False
    if rank.is_first and not resumes:
        expects_normalised = True
        if job.init_from:
            parent = ParentWeights(job.init_from)
            transfer_encoder(parent, model)
            note(head.transfer(parent, model))
            expects_normalised = normalises_features(parent.info.network)
        if job.trainer.feature_mean is not None and expects_normalised:
            CentredInput(model.encoder, job.trainer.feature_mean).to_raw()
    model.nemo.to(rank.device).train()
    if not resumes:
        rank.broadcast_from_first(list(model.nemo.state_dict().values()))
    return model


def _module(model: AcousticModel, job: TrainJob, rank: Rank, cleanup: ExitStack) -> CtcModule:
    if rank.device.type == "cuda":
        cleanup.enter_context(features_without_waiting(model.featurizer))
    elif job.trainer.fast_cpu_layers:
        cleanup.enter_context(faster_on_cpu(model.nemo))
    if strength := job.augment.distortion:
        mean = job.trainer.feature_mean or 0
        cleanup.enter_context(distorting(model.nemo.spec_augmentation, strength, mean))
    layers = model.layers if job.trainer.norm_statistics == "running" else []
    norms = cleanup.enter_context(running_norms(layers))
    runner = cleanup.enter_context(closing(LayerRunner(model.layers)))
    if job.trainer.recompute_activations is True:
        runner.recompute_activations()
    module = CtcModule(model, job, rank, norms, runner)
    module.freeze(whole_encoder=False)
    return module


def _compile_where_it_pays(module: CtcModule) -> None:
    settings, on_gpu = module.job.trainer, module.rank.device.type == "cuda"
    pays = on_gpu and settings.max_steps - module.steps_done >= _STEPS_WORTH_COMPILING
    if not (pays if settings.compile == "auto" else settings.compile):
        return
    cpu_obstacle = "it takes trainer.fast_cpu_layers=false" if settings.fast_cpu_layers else None
    obstacle = triton_obstacle() if on_gpu else cpu_obstacle
    if module.rank.is_first:
        note(
            f"Training without torch.compile: {obstacle}."
            if obstacle
            else "Compiling the encoder's layers, which makes the first steps slow."
        )
    if not obstacle:
        module.runner.compile()
