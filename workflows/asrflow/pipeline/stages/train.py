"""The train stage: from the merged corpus and a tokenizer to `model.nemo`."""

from typing import Any

from asrflow.acoustic.heads import HEADS, choose_head, has_new_head
from asrflow.acoustic.model.info import ModelInfo, normalises_features
from asrflow.acoustic.training.job import (
    ResolvedAugment,
    ResolvedBatch,
    ResolvedOptim,
    ResolvedTrainer,
    TrainJob,
)
from asrflow.acoustic.training.metrics import TrainMetrics
from asrflow.acoustic.training.run_folder import runs_folder
from asrflow.base.console import format_rate, say
from asrflow.base.errors import UserError
from asrflow.base.settings import Choice
from asrflow.config.auto import Resolved, resolve_training
from asrflow.config.recipe import CorpusFacts, Start
from asrflow.config.schema import Config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.parents.continuing import Continuation
from asrflow.pipeline.parents.mixing import training_mix
from asrflow.pipeline.parents.vocabulary import inheritance, learns_new_language
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages import targets
from asrflow.pipeline.training import training_job
from asrflow.store.artifact import Artifact, Job, job_key
from asrflow.text.scripts import is_unspaced
from asrflow.tokenizer.loading import load_tokenizer

VERSION = 1


def prepare(run: Run) -> Job:
    parent = run.parent if run.config.init_from else None
    continuation = Continuation.of(run.config, parent.artifact if parent else None)
    merge = run.need("merge")
    facts, sources = training_mix(merge, run.config.parent_domain.share)
    resolved = resolved_for(run, facts, learns_new_language(run))
    config, tokenizer, choices = resolved.config, run.need("tokenizer"), resolved.choices
    if inherited := inheritance(run):
        choices = [inherited.choice, *choices]
    inputs = {"merge": merge, "tokenizer": tokenizer}
    # Shards do not enter the key, so a run that only looks can do without them.
    if config.shard.enabled and run.builds:
        inputs["shard"] = run.need("shard")

    weights = {s.name: s.weight for s in sources if s.weight not in (None, 1)}
    by_cer = is_unspaced(config.text.language, MergeMetrics.of(merge).train.alphabet)
    settings = _keyed_settings(resolved, by_cer)
    is_sentencepiece = "tokenizer.model" in tokenizer.files
    content = {
        "train set": MergeMetrics.of(merge).train.digest,
        "dev set": MergeMetrics.of(merge).dev.digest,
        "tokenizer": tokenizer.digest("tokenizer.model" if is_sentencepiece else "vocab.txt"),
    }
    if weights:
        # By place, since a source's name may come from its path.
        settings["source_weights"] = [
            [source.weight or 1.0, source.rows - source.moved_to_dev - source.moved_to_test]
            for source in sources
        ]
    augment = config.augment
    if augment.noise_manifest:
        from asrflow.corpus.noises import prepare_noises

        checked, content["noises"] = prepare_noises(augment.noise_manifest, run.cache_dir)
        augment = augment.model_copy(update={"noise_manifest": checked})
    if parent:
        content["init_from"] = parent.digest
        inputs |= parent.inputs
    if config.teacher:
        if run.runs_teacher:
            inputs["targets"] = run.need("targets")
        taught = inputs.get("targets") or targets.prepare(run)
        content["teacher"] = taught.content["teacher"]
        settings["distillation"] = config.distillation.keyed() | taught.settings["distillation"]
    optimiser_file = None
    if continuation:
        settings["steps_before"] = continuation.steps_before
        optimiser_file, reason = continuation.optimiser_file(config.model.optim.name)
        if config.trainer.lora_rank:
            optimiser_file, reason = None, "with new low-rank weights, and a new optimiser"
        choices = [Choice("continue_from", continuation.earlier.label, reason), *choices]
        if optimiser_file:
            content["optimiser"] = continuation.earlier.digest(optimiser_file.name)
    job = TrainJob(
        name=config.name,
        run_folder=runs_folder(config.root) / job_key("train", VERSION, settings, content),
        seed=config.seed,
        train_manifest=merged_manifest(merge.path, "train"),
        dev_manifest=merged_manifest(merge.path, "dev"),
        tokenizer_folder=tokenizer.path,
        shard_folder=inputs["shard"].path if "shard" in inputs else None,
        init_from=parent.path if parent else None,
        source_weights=weights,
        select_by_cer=by_cer,
        network=resolved.network,
        optim=ResolvedOptim.of(config.model.optim),
        trainer=ResolvedTrainer.of(config.trainer),
        batch=ResolvedBatch.of(config.batch),
        augment=ResolvedAugment.of(augment),
        checkpoint=config.checkpoint,
        keyed={"settings": settings, "content": content},
        inputs={source.stage: source.key for source in inputs.values()},
        has_new_head=bool(parent and has_new_head(resolved.network, parent.info)),
        targets_folder=inputs["targets"].path if "targets" in inputs else None,
        teacher_weight=config.distillation.weight,
        optimiser_from=optimiser_file,
        steps_before=settings.get("steps_before", 0),
        text=config.text,
    )
    return training_job(run, job, VERSION, inputs, choices)


def resolved_for(run: Run, facts: CorpusFacts, is_new_language: bool = False) -> Resolved:
    """The settings that `prepare` would choose for a corpus of this size."""
    parent = run.parent.info if run.config.init_from else None
    config, choices = _with_head(run, parent)
    head = HEADS[config.model.head]
    if parent:
        continuation = Continuation.of(config, run.parent.artifact)
        start = Start(True, has_new_head=not head.is_in(parent), is_new_language=is_new_language)
        config = _with_feature_mean(config, parent)
        resolved = resolve_training(
            config, facts, parent.network, continuation.start if continuation else start
        )
    else:
        resolved = resolve_training(config, facts)
    network = resolved.network | head.sections(resolved.network["encoder"], parent)
    return Resolved(resolved.config, network, [*choices, *resolved.choices])


def _with_head(run: Run, parent: ModelInfo | None) -> tuple[Config, list[Choice]]:
    """With no `auto` left in `model.head`, nor in what that head cannot have."""
    model, trainer, keeps_pieces = run.config.model, run.config.trainer, False
    if parent and parent.transducer:
        pieces = load_tokenizer(run.need("tokenizer").path).pieces
        keeps_pieces = pieces[: len(parent.pieces)] == parent.pieces
    choice = choose_head(model.head, parent, keeps_pieces)
    if not HEADS[choice.value].TAKES_INTERCTC:
        if trainer.interctc_weight not in ("auto", 0):
            raise UserError(
                f"trainer.interctc_weight={trainer.interctc_weight} needs a CTC head, and this "
                f"model gets a {choice.value}. Leave it at auto, or set model.head=ctc."
            )
        trainer = trainer.model_copy(update={"interctc_weight": 0.0})
    settled = {"model": model.model_copy(update={"head": choice.value}), "trainer": trainer}
    return run.config.model_copy(update=settled), [choice] * (model.head == "auto")


def _with_feature_mean(config: Config, parent: ModelInfo) -> Config:
    """A streaming model of ours has it as the value of its masks."""
    is_known = parent.mask_value and not normalises_features(parent.network)
    if config.trainer.feature_mean is not None or not is_known:
        return config
    trainer = config.trainer.model_copy(update={"feature_mean": parent.mask_value})
    return config.model_copy(update={"trainer": trainer})


def _keyed_settings(resolved: Resolved, by_cer: bool) -> dict[str, Any]:
    config = resolved.config
    network = {
        section: {name: value for name, value in values.items() if name != "_target_"}
        for section, values in resolved.network.items()
    }
    return {
        "seed": config.seed,
        **({"effort": config.effort} if config.effort != 1 else {}),
        "model": config.model.keyed() | network,
        "trainer": config.trainer.keyed(),
        "batch": config.batch.keyed(),
        "augment": config.augment.keyed(),
        "checkpoint": config.checkpoint.keyed() | {"selected_by": "cer" if by_cer else "wer"},
    }


def _headline(train: Artifact) -> str:
    metrics = TrainMetrics.of(train)
    more = f" after {metrics.steps_before:,}" if metrics.steps_before else ""
    return f"{metrics.steps:,} steps{more}, validation WER {format_rate(metrics.val_wer)}"


def summarise(artifact: Artifact) -> None:
    metrics = TrainMetrics.of(artifact)
    say(
        f"{metrics.steps:,} steps at {metrics.audio_seconds_per_second:,.0f} s of audio a "
        f"second. The model is {metrics.final_model}: dev WER {format_rate(metrics.val_wer)}."
    )


STAGE = Stage(
    name="train",
    description="merge, build the tokenizer, train and evaluate",
    example="corpus.train=train.json corpus.dev=dev.json corpus.test=test.json name=first",
    prepare=prepare,
    headline=_headline,
    summarise=summarise,
    needs=("merge", "tokenizer"),
    needs_if={
        "shard": lambda config: config.shard.enabled,
        "targets": lambda config: bool(config.teacher),
    },
    settings=("seed", "effort", "model", "trainer", "batch", "augment", "checkpoint"),
    file_settings=("init_from", "augment.noise_manifest"),
    followed_by=("evaluate",),
)
