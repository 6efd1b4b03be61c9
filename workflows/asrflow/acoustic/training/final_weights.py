"""The weights that a run ends with: its best, or the mean of several."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from asrflow.acoustic.training.checkpoints import load
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.state import RunState
from asrflow.acoustic.training.step import Learner
from asrflow.acoustic.training.validation import Validation, Validator


def choose_final_weights(
    learner: Learner, state: RunState, validator: Validator
) -> tuple[Validation, str]:
    """Leave the model with the mean of the best weights if that wins on dev, else the best."""
    folder, rank = RunFolder(learner.job.run_folder), learner.rank
    # Falling back on an older checkpoint can name weights that have been pruned since.
    steps = rank.from_first(
        lambda: [step for step in state.best_steps if folder.best_weights(step).exists()]
    )
    candidates = {f"the best checkpoint, of step {steps[0]:,}": steps[:1]}
    if len(steps) > 1:
        listed = ", ".join(map(str, sorted(steps)))
        candidates[f"the average of the {len(steps)} best checkpoints (steps {listed})"] = steps

    def take(members: Sequence[int]) -> None:
        weights = rank.from_first(partial(_average, [*map(folder.best_weights, members)]))
        learner.model.nemo.load_state_dict(weights, strict=False)

    scored = []
    for description, members in candidates.items():
        take(members)
        scored.append((learner.validate(validator), description))
    by_cer = learner.job.select_by_cer
    result, description = min(scored, key=lambda entry: entry[0].sort_key(by_cer))
    take(candidates[description])
    return result, description


def _average(paths: Sequence[Path]) -> dict[str, torch.Tensor]:
    """The mean of the weights in these files. Counters keep the first file's value."""
    first, *others = (load(path, mmap=True)["state_dict"] for path in paths)
    for name, value in first.items():
        if others and value.is_floating_point():
            total = sum((other.get(name, value) for other in others), value.double())
            first[name] = (total / len(paths)).to(value.dtype)
    return first
