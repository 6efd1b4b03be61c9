"""Writing and submitting one batch job, with submitit."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.config.schema import Config
from asrflow.slurm.resources import Resources

# A job's tasks end with this status when they were interrupted and have more to do.
CARRY_ON = os.EX_TEMPFAIL

# The script requeues, not Python: a container has no scontrol, and a task may be too busy to
# answer the warning in time. srun runs in the background so that the trap is not kept waiting.
# A job that was cancelled, or that Slurm is requeueing itself, is no longer RUNNING.
_BEFORE_SRUN = """\
job_has() {{ [ "$(squeue --noheader --job="$SLURM_JOB_ID" --format="$1")" = "$2" ]; }}
requeue() {{ [ "${{SLURM_RESTART_COUNT:-0}}" -lt {limit} ] && scontrol requeue "$SLURM_JOB_ID"; }}
carry_on() {{ job_has %T RUNNING && requeue; exit {carry_on}; }}
trap 'job_has %r TimeLimit && requeue; wait; carry_on' TERM
set +e
{{
trap : TERM"""
_AFTER_SRUN = """\
}} &
wait $!
status=$?
[ $status = {carry_on} ] && carry_on
exit $status"""
_FOR_TRAINING_ONLY = re.compile(r"gres.*|.*gpu.*|exclusive|nodelist|switches")


@dataclass(frozen=True)
class BatchJob:
    config: Config
    resources: Resources
    folder: Path
    """Takes the script and the logs."""
    after: str | None = None
    """For a training job, the job that runs the earlier stages."""

    def submit(self, function: Callable[..., object], *arguments: object) -> str:
        """Have every task call `function`. Returns the job's number."""
        import submitit

        if re.search(r"[%\\\n]", str(self.folder)):
            raise UserError(
                f"Slurm cannot write logs under {self.config.root}: its path has a %, a \\ "
                "or a line break. Choose another root=."
            )
        executor = submitit.SlurmExecutor(self.folder, python=self._python())
        executor.update_parameters(**self._parameters())
        try:
            with _outside_any_job():
                return executor.submit(function, *arguments).job_id
        except submitit.core.utils.FailedJobError as error:
            raise UserError(
                f"Slurm refused the job ({self.resources}):\n{str(error).strip()}\n"
                "Check the slurm.* settings, trainer.num_nodes and trainer.devices."
            ) from error

    def _parameters(self) -> dict[str, Any]:
        slurm, resources = self.config.slurm, self.resources
        part = "train" if self.after else "prepare"
        script = {"limit": slurm.max_requeues, "carry_on": CARRY_ON}
        return {
            "job_name": re.sub(r"[^\w.-]", "_", f"asrflow-{part}-{self.config.name}"),
            "partition": resources.partition,
            "account": slurm.account,
            "qos": slurm.qos,
            "constraint": slurm.constraint if self.after else None,
            "nodes": resources.nodes,
            "ntasks_per_node": resources.tasks_per_node,
            "cpus_per_task": resources.cpus_per_task,
            "mem": f"{round(slurm.mem_gb * 1024)}M" if slurm.mem_gb else None,
            "time": resources.minutes,
            # A warning as early as the limit is long would leave no time to work.
            "signal_delay_s": min(slurm.signal_delay_s, resources.minutes * 60 // 4),
            "wckey": None,
            "stderr_to_stdout": True,
            "additional_parameters": self._further_options(),
            "setup": [*slurm.setup, _BEFORE_SRUN.format(**script)],
            "srun_args": [
                f"--cpus-per-task={resources.cpus_per_task}",
                "--kill-on-bad-exit=0",
                "--export=ALL",
                *self._pyxis_options(),
            ],
            "teardown": [_AFTER_SRUN.format(**script)],
        }

    def _further_options(self) -> dict[str, Any]:
        given = {k.replace("_", "-"): v for k, v in self.config.slurm.additional_parameters.items()}
        options: dict[str, Any] = {"requeue": True} | given
        if self.after is None:
            options = {k: v for k, v in options.items() if not _FOR_TRAINING_ONLY.fullmatch(k)}
        else:
            options |= {"dependency": f"afterok:{self.after}", "kill-on-invalid-dep": "yes"}
        if self.resources.gpus_per_node and "gres" not in given:
            gpu_type = f"{self.config.slurm.gpu_type}:" if self.config.slurm.gpu_type else ""
            options["gpus-per-node"] = f"{gpu_type}{self.resources.gpus_per_node}"
        return {name: value for name, value in options.items() if value is not False}

    def _mounts(self) -> list[str]:
        mounts = dict.fromkeys(
            [str(self.config.root), os.getcwd(), *self.config.slurm.container.mounts]
        )
        return [mount if ":" in mount else f"{mount}:{mount}" for mount in mounts]

    def _pyxis_options(self) -> list[str]:
        container = self.config.slurm.container
        if container.image is None or container.runtime != "pyxis":
            return []
        return [
            f"--container-image={container.image}",
            f"--container-mounts={','.join(self._mounts())}",
            f"--container-workdir={os.getcwd()}",
        ]

    def _python(self) -> str:
        container = self.config.slurm.container
        command = [container.python if container.image else sys.executable, "-P"]
        if container.image and container.runtime != "pyxis":
            gpus = ["--nv"] if self.resources.gpus_per_node else []
            binds = [f"--bind={mount}" for mount in self._mounts()]
            command = [container.runtime, "exec", *gpus, *binds, container.image, *command]
        return shlex.join(command)


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """A job submitted from inside another would inherit its tasks, cores and memory."""
    names = [name for name in os.environ if name.startswith("SLURM_") and name != "SLURM_CONF"]
    hidden = {name: os.environ.pop(name) for name in names if "SLURM_JOB_ID" in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
