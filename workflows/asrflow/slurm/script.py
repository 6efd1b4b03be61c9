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
from asrflow.slurm.resources import Resources, gpus_in_gres

# Queued scripts name it, so it can never move.
ENTRY_POINT = "asrflow.slurm"
# A job's tasks end with this status when they were interrupted and have more to do.
CARRY_ON = os.EX_TEMPFAIL
# Has a training job end once the model is published. Without it, the job goes on to the end.
MODEL_ONLY = "--model-only"

# The script requeues, not Python: a container has no scontrol, and a task may be too busy to
# answer the warning in time. srun runs in the background so that the trap is not kept waiting.
# A job that was cancelled, or that Slurm is requeueing itself, is no longer RUNNING.
_BEFORE_SRUN = """\
job={job}
job_has() {{ [ "$(squeue --noheader --job="$job" --format="$1")" = "$2" ]; }}
requeue() {{ [ "${{SLURM_RESTART_COUNT:-0}}" -lt {limit} ] && scontrol requeue "$job"; }}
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
[ $status -gt 128 ] && [ "${{SLURM_RESTART_COUNT:-0}}" -lt {deaths} ] && carry_on
exit $status"""
# The part that the tasks of an array run. One that dies is started again, this many times.
SHARE, _MOST_DEATHS = "share", 3
# The part before it, which fills the caches that every task reads.
CHECK = "check"
_FOR_TRAINING_ONLY = re.compile(r"gres.*|.*gpu.*|exclusive|nodelist|switches")
_QUOTED = re.compile(r"""\"[^"]*"|'[^']*'|\$\([^)]*\)""")


@dataclass(frozen=True)
class BatchScript:
    config: Config
    resources: Resources
    folder: Path
    """Takes the script and the logs."""
    after: str | None = None
    """The job that has to succeed first."""
    condition: str = "afterok"

    def submit(self, part: str, *arguments: str | Path) -> str:
        """Have every task run this part of a submission. Returns the job's number."""
        if re.search(r"[%\\\n]", str(self.folder)):
            raise UserError(
                f"Slurm cannot write logs under {self.config.root}: its path has a %, a \\ "
                "or a line break. Choose another root=."
            )
        script = self.folder / f"{part}.sh"
        script.write_text(self._script(part, arguments), errors="surrogateescape")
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

    def _script(self, part: str, arguments: Sequence[str | Path]) -> str:
        limits: dict[str, Any] = {"limit": self.config.slurm.max_requeues, "carry_on": CARRY_ON}
        limits |= {"job": "$SLURM_JOB_ID", "deaths": 0}
        if part == SHARE:  # one task's plain number is also that of the whole array
            limits |= {"job": "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID", "deaths": _MOST_DEATHS}
        srun = [
            *("srun", "--unbuffered", f"--output={self.folder}/%j_%t_log.out"),
            *(f"--cpus-per-task={self.resources.cpus_per_task}", "--kill-on-bad-exit=0"),
            *(*self._container_options(), *self.config.slurm.srun_args, *self._python()),
            *("-m", ENTRY_POINT, part, *map(str, arguments)),
        ]
        options = (
            f"#SBATCH --{name}" + ("" if value is True else f"={shlex.quote(str(value))}")
            for name, value in (self._options(part) | self._further_options(part)).items()
            if value is not None
        )
        lines = ["#!/bin/bash", *options, *self.config.slurm.setup, _BEFORE_SRUN.format(**limits)]
        return "\n".join([*lines, shlex.join(srun), _AFTER_SRUN.format(**limits), ""])

    def _options(self, part: str) -> dict[str, Any]:
        slurm, resources = self.config.slurm, self.resources
        is_constrained = part == "train" or resources.gpus_per_node
        return {
            "job-name": re.sub(r"[^\w.-]", "_", f"asrflow-{part}-{self.config.name}"),
            "partition": resources.partition,
            "account": slurm.account,
            "qos": slurm.qos,
            "constraint": slurm.constraint if is_constrained else None,
            "array": f"0-{slurm.array - 1}" if slurm.array and part == SHARE else None,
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

    def _further_options(self, part: str) -> dict[str, Any]:
        slurm, gpus = self.config.slurm, self.resources.gpus_per_node
        given = {k.replace("_", "-"): v for k, v in slurm.additional_parameters.items()}
        options: dict[str, Any] = {"requeue": True} | given
        if part == "evaluate" or not (part == "train" or gpus):
            options = {k: v for k, v in options.items() if not _FOR_TRAINING_ONLY.fullmatch(k)}
        if self.after:
            options |= {
                "dependency": f"{self.condition}:{self.after}",
                "kill-on-invalid-dep": "yes",
            }
        if gpus and gpus_in_gres(slurm):
            options["gres"] = given["gres"]
        elif gpus:
            gpu_type = self.resources.gpu_type
            options["gpus-per-node"] = f"{gpu_type}:{gpus}" if gpu_type else gpus
        return {name: value for name, value in options.items() if value is not False}

    def _mounts(self) -> list[str]:
        mounts = dict.fromkeys(
            [str(self.config.root), os.getcwd(), *self.config.slurm.container.mounts]
        )
        return [mount if ":" in mount else f"{mount}:{mount}" for mount in mounts]

    def _container_options(self) -> list[str]:
        """For srun."""
        container = self.config.slurm.container
        if container.image is None:
            return ["--export=ALL"]
        # The packages in ~/.local would hide the image's. Unlike -s, this reaches every rank.
        options = ["--export=ALL,PYTHONNOUSERSITE=1"]
        if container.runtime == "pyxis":
            options += [
                f"--container-image={container.image}",
                f"--container-mounts={','.join(self._mounts())}",
                f"--container-workdir={os.getcwd()}",
            ]
            if names := _exported_by(self.config.slurm.setup):
                options.append(f"--container-env={','.join(names)}")
        return options

    def _python(self) -> list[str]:
        container = self.config.slurm.container
        command = [*([container.python, "-s"] if container.image else [sys.executable]), "-P", "-u"]
        if container.image and container.runtime != "pyxis":
            gpus = ["--nv"] if self.resources.gpus_per_node else []
            binds = [f"--bind={mount}" for mount in self._mounts()]
            command = [container.runtime, "exec", *gpus, *binds, container.image, *command]
        return command


def _exported_by(setup: Sequence[str]) -> list[str]:
    """The variables that should win over an image's. The host's search paths would break it."""
    statements = re.findall(r"\bexport[ \t]+([^;&|#\n]*)", _QUOTED.sub("", "\n".join(setup)))
    names = dict.fromkeys(word.partition("=")[0] for words in statements for word in words.split())
    return [name for name in names if name.isidentifier() and not name.endswith("PATH")]


def _outside_any_job() -> dict[str, str]:
    """A job submitted from inside another would inherit its tasks, cores and memory."""
    in_a_job = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in os.environ.items()
        if not (in_a_job and name.startswith("SLURM_") and name != "SLURM_CONF")
    }
