"""Writing and submitting the script of one batch job."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrflow.base.errors import AsrflowError, UserError
from asrflow.config.schema import Config
from asrflow.slurm.client import ask_slurm
from asrflow.slurm.resources import Resources

# Queued scripts name it, so it can never move.
ENTRY_POINT = "asrflow.slurm"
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
class BatchScript:
    config: Config
    resources: Resources
    folder: Path
    """Takes the script and the logs."""
    after: str | None = None
    """For a training job, the job that runs the earlier stages."""

    def submit(self, part: str, *submissions: Path) -> str:
        """Have every task run this part of these submissions. Returns the job's number."""
        if re.search(r"[%\\\n]", str(self.folder)):
            raise UserError(
                f"Slurm cannot write logs under {self.config.root}: its path has a %, a \\ "
                "or a line break. Choose another root=."
            )
        script = self.folder / f"{part}.sh"
        script.write_text(self._script(part, submissions), errors="surrogateescape")
        try:
            answer = ask_slurm("sbatch", str(script), env=_outside_any_job())
        except AsrflowError as error:
            raise UserError(
                f"Slurm refused the job ({self.resources}):\n{error}\n"
                "Check the slurm.* settings, trainer.num_nodes and trainer.devices."
            ) from error
        if not (job_id := re.search(r"job (\d+)", answer)):
            raise AsrflowError(f"sbatch gave no job number, but: {answer.strip()}")
        return job_id[1]

    def _script(self, part: str, submissions: Sequence[Path]) -> str:
        limits = {"limit": self.config.slurm.max_requeues, "carry_on": CARRY_ON}
        srun = [
            *("srun", "--unbuffered", f"--output={self.folder}/%j_%t_log.out"),
            *(f"--cpus-per-task={self.resources.cpus_per_task}", "--kill-on-bad-exit=0"),
            *("--export=ALL", *self._pyxis_options(), *self._python()),
            *("-m", ENTRY_POINT, part, *map(str, submissions)),
        ]
        options = (
            f"#SBATCH --{name}" + ("" if value is True else f"={shlex.quote(str(value))}")
            for name, value in (self._options(part) | self._further_options()).items()
            if value is not None
        )
        lines = ["#!/bin/bash", *options, *self.config.slurm.setup, _BEFORE_SRUN.format(**limits)]
        return "\n".join([*lines, shlex.join(srun), _AFTER_SRUN.format(**limits), ""])

    def _options(self, part: str) -> dict[str, Any]:
        slurm, resources = self.config.slurm, self.resources
        return {
            "job-name": re.sub(r"[^\w.-]", "_", f"asrflow-{part}-{self.config.name}"),
            "partition": resources.partition,
            "account": slurm.account,
            "qos": slurm.qos,
            "constraint": slurm.constraint if self.after or resources.gpus_per_node else None,
            "nodes": resources.nodes,
            "ntasks-per-node": resources.tasks_per_node,
            "cpus-per-task": resources.cpus_per_task,
            "mem": f"{round(slurm.mem_gb * 1024)}M" if slurm.mem_gb else None,
            "time": resources.minutes,
            # A warning as early as the limit is long would leave no time to work.
            "signal": f"USR2@{min(slurm.signal_delay_s, resources.minutes * 60 // 4)}",
            "output": self.folder / "%j_0_log.out",
            "open-mode": "append",
        }

    def _further_options(self) -> dict[str, Any]:
        given = {k.replace("_", "-"): v for k, v in self.config.slurm.additional_parameters.items()}
        options: dict[str, Any] = {"requeue": True} | given
        if self.after:
            options |= {"dependency": f"afterok:{self.after}", "kill-on-invalid-dep": "yes"}
        elif not self.resources.gpus_per_node:
            options = {k: v for k, v in options.items() if not _FOR_TRAINING_ONLY.fullmatch(k)}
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

    def _python(self) -> list[str]:
        container = self.config.slurm.container
        command = [container.python if container.image else sys.executable, "-P", "-u"]
        if container.image and container.runtime != "pyxis":
            gpus = ["--nv"] if self.resources.gpus_per_node else []
            binds = [f"--bind={mount}" for mount in self._mounts()]
            command = [container.runtime, "exec", *gpus, *binds, container.image, *command]
        return command


def _outside_any_job() -> dict[str, str]:
    """A job submitted from inside another would inherit its tasks, cores and memory."""
    in_a_job = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in os.environ.items()
        if not (in_a_job and name.startswith("SLURM_") and name != "SLURM_CONF")
    }
