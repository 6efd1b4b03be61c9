"""Running a very small training job in this process, and stepping into it."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from asrflow.acoustic.tensors import weights_in


def weights_of(result):
    """The weights of the model that a `--json` command reports."""
    return weights_in(Path(result["train"]["path"], "model.nemo"))


def are_identical(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


@contextmanager
def before_each_step(action):
    """Call `action(module, batch)` before each optimiser step."""
    from asrflow.acoustic.module import CtcModule

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            CtcModule,
            "on_train_batch_start",
            lambda module, batch, _: action(module, batch) and None,
        )
        yield
