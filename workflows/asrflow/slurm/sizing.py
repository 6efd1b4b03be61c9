"""The jobs that a run needs after its preparation, with no more GPUs than it can keep busy."""

from dataclasses import replace
from functools import cache

from asrflow.base.console import note, warn
from asrflow.base.errors import UserError
from asrflow.config.recipe import CorpusFacts
from asrflow.pipeline.estimate import Estimate, estimate_training, listed_facts
from asrflow.slurm.client import NodeKind
from asrflow.slurm.record import QueuedRun
from asrflow.slurm.resources import Resources, for_evaluation, for_training, has_open_gpu_count


class Sizer:
    """The trials of a sweep share one, so that a corpus is read, and a remark is made, once."""

    def __init__(self, cpu: Resources, kinds: list[NodeKind] | None) -> None:
        self._cpu, self._kinds = cpu, kinds
        self._facts: dict[str, CorpusFacts | None] = {}
        self._note, self._warn = cache(note), cache(warn)

    def job_sizes(self, queued: QueuedRun) -> dict[str, Resources]:
        config = queued.config
        training = for_training(config.trainer, config.slurm, self._kinds)
        if not training.gpus_per_node:
            return {"train": training}  # it leaves nothing idle by going on to the end
        if has_open_gpu_count(config) and training.nodes * training.gpus_per_node > 1:
            training = self._fitted(training, self._estimate(queued))
        return {"train": training, "evaluate": for_evaluation(config, self._cpu, self._kinds)}

    def _estimate(self, queued: QueuedRun) -> Estimate | None:
        run = queued.new_run()
        if (corpus := repr((run.config.corpus, run.config.text))) not in self._facts:
            self._facts[corpus] = listed_facts(run)
        try:
            return estimate_training(run, facts) if (facts := self._facts[corpus]) else None
        except UserError:
            return None  # the first job reports it, for this trial alone

    def _fitted(self, whole: Resources, estimate: Estimate | None) -> Resources:
        if estimate is None:
            self._warn(
                "the size of a batch cannot be told before the first job has run, so training "
                f"takes all {whole.gpus_per_node} GPUs of a node. `asrflow plan --exact` says "
                "how many it can keep busy; ask for those with trainer.devices."
            )
            return whole
        gpus = min(whole.gpus_per_node, estimate.gpus // whole.nodes)
        busy = (
            f"a step has about {estimate.batch_seconds:,g} s of audio, which keeps "
            f"{estimate.gpus_fed} GPU{'s' * (estimate.gpus_fed > 1)} busy"
        )
        if gpus < whole.gpus_per_node:
            self._note(
                f"Taking {gpus} of a node's {whole.gpus_per_node} GPUs: {busy}. To use more, "
                "add experiment=large_batch or set trainer.devices."
            )
        if whole.nodes > estimate.gpus_fed:
            self._warn(f"trainer.num_nodes={whole.nodes}, but {busy}. Fewer nodes are as fast.")
        return replace(whole, tasks_per_node=gpus, gpus_per_node=gpus)
