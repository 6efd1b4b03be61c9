"""Python loads this into every process that a test starts with `tests.support.cluster.watch`.

It comes between `fit` and the training loop: to write down which rows each rank loads and keep a
copy of each checkpoint, or to take the loop's place where only the handling of processes matters,
which spares importing NeMo.
"""

import json
import os
import signal
import sys
import time
import types
from importlib import import_module
from pathlib import Path

LOOP = "asrflow.acoustic.training.loop"
PLAN = json.loads(os.environ["ASRFLOW_TEST_PLAN"])


def write_down(**facts):
    with Path(PLAN["notes"], f"{os.getpid()}.jsonl").open("a") as file:
        print(json.dumps({"rank": int(os.environ.get("RANK", 0)), **facts}), file=file)


def wait_for_a_signal(stop):
    write_down(waiting=os.getpid())
    while not stop.signal_number:
        time.sleep(0.02)


def real_loop(job, stop):
    del sys.modules[LOOP]
    dataset = import_module("asrflow.acoustic.training.data.loader").StepDataset
    load = dataset._load

    def watched_load(self, rows, step):
        if step == PLAN["hold_at"] and "SLURM_RESTART_COUNT" not in os.environ:
            wait_for_a_signal(stop)
        write_down(step=step, rows=rows.numbers.tolist(), loader=os.getpid(), parent=os.getppid())
        return load(self, rows, step)

    checkpoints = import_module("asrflow.acoustic.training.checkpoints")
    save = checkpoints.save

    def save_twice(content, path):
        save(content, path)
        save(content, Path(PLAN["notes"], path.name))

    dataset._load, checkpoints.save = watched_load, save_twice
    import_module(LOOP).train(job, stop)


def exchange(job, part):
    """Real exchanges, without end. A rank that lags stays away from the second."""
    from asrflow.acoustic.training.distributed.rank import Rank
    from asrflow.acoustic.training.run_folder import RunFolder

    rank = Rank.from_environment(job)
    with rank.joined(job):
        if part == "progress":
            RunFolder(job.run_folder).checkpoint(1).touch()
        rank.sum_over_ranks([1])
        write_down(waiting=os.getpid())
        while True:
            time.sleep(3600 if part == "lag" else 0.1)
            rank.sum_over_ranks([1])


def stand_in(job, stop):
    from asrflow.base.errors import UserError
    from asrflow.base.signals import Interrupted

    names = ("WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "SLURM_JOB_ID", "SLURMD_NODENAME")
    write_down(**{name: os.environ.get(name) for name in names})
    match PLAN["ranks"][int(os.environ.get("RANK", 0))]:
        case "refuse":
            raise UserError("row 7 is not there")
        case "crash":
            raise ZeroDivisionError("a fault in the loop")
        case "echo":
            raise RuntimeError("Connection closed by peer")
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            os.fork()  # like a loader worker
            write_down(waiting=os.getpid())
            time.sleep(3600)
        case "exchange" | "lag" | "progress" as part:
            exchange(job, part)
        case "save":
            wait_for_a_signal(stop)
            time.sleep(PLAN["saving_seconds"])
            write_down(saved=stop.signal_number)
            raise Interrupted("the stand-in has stopped", stop.signal_number)


def train(job, stop):
    is_replaced = PLAN["ranks"] and PLAN["only_max_steps"] in (None, job.trainer.max_steps)
    (stand_in if is_replaced else real_loop)(job, stop)


sys.modules[LOOP] = types.ModuleType(LOOP)
sys.modules[LOOP].train = train
