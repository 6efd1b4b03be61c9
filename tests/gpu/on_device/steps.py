"""Looking into the steps of a run on the simulated GPU."""

import sys
import traceback
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple

import torch

from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.files import read_json_lines
from tests.gpu.simulated_cuda.gpu import observed
from tests.support.training import before_each_step

WITH_NO_CHANCE = (
    "network.encoder.dropout=0",
    "network.preprocessor.dither=0",
    "network.spec_augment.freq_masks=0",
    "network.spec_augment.time_masks=0",
    "trainer.precision=32-true",
)


class Operator(NamedTuple):
    name: str
    dtype: torch.dtype | None
    in_backward: bool
    waits_at: str | None
    """The calls that led to a wait for the GPU, unless the CTC loss was among them."""


@contextmanager
def operators_by_step():
    """A step runs up to the start of the next, so the last also has all that ends the run."""
    operators, step = defaultdict(list), 0

    def begin(learner, _batch):
        nonlocal step
        step = learner.steps_done + 1

    def note(name, tensors, waits):
        calls = traceback.extract_stack(sys._getframe(2), 12) if waits else ()
        is_ctc = "ctc_loss" in name or any(call.name == "ctc_loss" for call in calls)
        place = "".join(calls.format()) if waits and not is_ctc else None
        in_backward = torch._C._current_autograd_node() is not None
        dtype = tensors[0].dtype if tensors else None
        operators[step].append(Operator(name, dtype, in_backward, place))

    with before_each_step(begin), observed(note):
        yield operators


def waits_among(operators):
    return [operator.waits_at for operator in operators if operator.waits_at]


def history(job, name):
    return [
        each[name] for each in read_json_lines(RunFolder(job.run_folder).history) if name in each
    ]
