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
    nemo, scored = learner.model.nemo, []
    for description, members in candidates.items():
        weights = rank.from_first(partial(_average, [*map(folder.best_weights, members)]))
        nemo.load_state_dict(weights)
        scored.append((validator.validate(learner.model), description, weights))
    by_cer = learner.job.select_by_cer
    result, description, weights = min(scored, key=lambda entry: entry[0].sort_key(by_cer))
    nemo.load_state_dict(weights)
    return result, description


def _average(paths: Sequence[Path]) -> dict[str, torch.Tensor]:
    """The mean of the weights in these files. Counters keep the first file's value."""
    first = load(paths[0])["state_dict"]
    sums = {name: value.double() for name, value in first.items() if value.is_floating_point()}
    for path in paths[1:]:
        weights = load(path)["state_dict"]
        for name in sums:
            sums[name] += weights[name]
    means = {name: (total / len(paths)).to(first[name].dtype) for name, total in sums.items()}
    return first | means
