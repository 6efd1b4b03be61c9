"""What a training will take on GPUs, worked out before its corpus is merged."""

from dataclasses import dataclass
from statistics import fmean

from asrflow.acoustic.gpus import gpus_fed_by
from asrflow.acoustic.training.distributed.placement import asked_devices
from asrflow.base.errors import UserError
from asrflow.config.recipe import CorpusFacts
from asrflow.corpus.listed import listed_training_set
from asrflow.corpus.metrics import MergeMetrics
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.merge import with_manifests
from asrflow.pipeline.stages.train import resolved_for
from asrflow.store.artifact import Artifact

# Neither is measured. They are for an H100 in bf16; docs/guides/slurm.md derives them.
_HOST_SECONDS_A_LAYER = 0.075 / 18
_LARGE_AUDIO_A_SECOND = 4000
_LARGE_LAYERS, _LARGE_WIDTH, _LARGE_SUBSAMPLING = 18, 512, 4


@dataclass(frozen=True)
class Estimate:
    steps: int
    """Those that are left to do."""
    batch_seconds: float
    gpus_fed: int
    gpus: int
    """Over all nodes: those asked for, or else those that the batch feeds."""
    hours: float
    gpu_hours: float


def facts_of(merge: Artifact) -> CorpusFacts:
    metrics = MergeMetrics.of(merge)
    return CorpusFacts.of(metrics.train, metrics.sources_of("train"))


def listed_facts(run: Run) -> CorpusFacts | None:
    """None where the listings cannot tell. If one is at fault, the merge will say how."""
    corpus = run.config.corpus
    try:
        train, _ = with_manifests(corpus.train, "train", run.store)
        corpus = corpus.model_copy(update={"train": train})
        listed = listed_training_set(corpus, run.config.text.language)
    except (UserError, OSError):
        return None
    if not listed:
        return None
    split, sources = listed
    weight = fmean([s["weight"] or 1 for s in sources], [s["hours"] for s in sources])
    return CorpusFacts(
        split["hours"], split["rows"], split["characters"], len(split["alphabet"]), weight
    )


def estimate_training(run: Run, facts: CorpusFacts, steps_done: int = 0) -> Estimate:
    resolved = resolved_for(run, facts)
    trainer, encoder = resolved.config.trainer, resolved.network["encoder"]
    seconds, factor = float(resolved.config.batch.seconds), encoder.get("subsampling_factor", 4)
    fed, steps = gpus_fed_by(seconds, factor), int(trainer.max_steps) - steps_done
    gpus = trainer.num_nodes * (asked_devices(trainer) or max(1, fed // trainer.num_nodes))
    # A GPU's time goes with the activations that it reads and writes.
    size = encoder["n_layers"] * encoder["d_model"] / factor
    audio_a_second = (
        _LARGE_AUDIO_A_SECOND * _LARGE_LAYERS * _LARGE_WIDTH / _LARGE_SUBSAMPLING / size
    )
    a_step = max(_HOST_SECONDS_A_LAYER * encoder["n_layers"], seconds / gpus / audio_a_second)
    hours = steps * a_step / 3600
    return Estimate(steps, seconds, fed, gpus, _two_digits(hours), _two_digits(gpus * hours))


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
