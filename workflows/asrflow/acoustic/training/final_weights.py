"""The weights that a run ends with: its best, their mean, a blend with its start, or that start."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from asrflow.acoustic.training.checkpoints import load
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.state import RunState
from asrflow.acoustic.training.step import Learner
from asrflow.acoustic.training.transforms.low_rank import is_down_projection
from asrflow.acoustic.training.validation import Validation, Validator

# How much of the change that training made a blend keeps. The less, the less it forgets.
_SHARES = (0.5, 0.75)


class Weights(NamedTuple):
    """The mean of those of these steps, or a point on the way to it from step 0."""

    steps: Sequence[int]
    share: float = 1

    def __str__(self) -> str:
        if self.steps == [0]:
            return "the starting model, unchanged, since training did not improve on it"
        said = f"the best checkpoint, of step {self.steps[0]:,}"
        if len(self.steps) > 1:
            listed = ", ".join(map(str, sorted(self.steps)))
            said = f"the average of the {len(self.steps)} best checkpoints (steps {listed})"
        if self.share == 1:
            return said
        return f"a blend of the starting model ({100 * (1 - self.share):g} %) and {said}"

    def read(self, folder: RunFolder) -> dict[str, torch.Tensor]:
        """Counters keep the first step's value."""

        def of(step: int) -> dict[str, torch.Tensor]:
            return load(folder.best_weights(step), mmap=True)["state_dict"]

        first, *others = map(of, self.steps)
        start = of(0) if self.share < 1 else {}
        for name, value in first.items():
            if others and value.is_floating_point():
                total = sum((other.get(name, value) for other in others), value.double())
                first[name] = (total / len(self.steps)).to(value.dtype)
            # Scaling one of two low-rank factors scales their product.
            if start and value.is_floating_point() and not is_down_projection(name):
                first[name] = start[name].lerp(first[name], self.share)
        return first


def choose_final_weights(
    learner: Learner, state: RunState, validator: Validator
) -> tuple[Validation, str]:
    """Leave the model with the weights that dev prefers, and say which those are."""
    folder, rank = RunFolder(learner.job.run_folder), learner.rank
    by_cer = learner.job.select_by_cer

    def take(weights: Weights) -> None:
        found = rank.from_first(lambda: weights.read(folder))
        learner.model.nemo.load_state_dict(found, strict=False)

    def score(weights: Weights) -> Validation:
        take(weights)
        return learner.validate(validator)

    # Falling back on an older checkpoint can name weights that have been pruned since.
    steps = rank.from_first(
        lambda: [step for step in state.best_steps if folder.best_weights(step).exists()]
    )
    chosen = Weights(steps[:1])
    result = (steps[0] == state.best_steps[0] and state.best_result) or score(chosen)
    if len(steps) > 1:
        of_mean = score(Weights(steps))
        if of_mean.sort_key(by_cer) < result.sort_key(by_cer):
            chosen, result = Weights(steps), of_mean
    if start := state.start_result:
        for share in _SHARES:
            of_blend = score(blend := chosen._replace(share=share))
            beats_start = of_blend.sort_key(by_cer) < start.sort_key(by_cer)
            if beats_start and _is_as_good(of_blend, result, by_cer):
                chosen, result = blend, of_blend
                break
        if start.sort_key(by_cer) <= result.sort_key(by_cer):
            chosen, result = Weights([0]), start
    take(chosen)
    return result, str(chosen)


def _is_as_good(one: Validation, other: Validation, by_cer: bool) -> bool:
    """Whether its errors exceed the other's by less than the standard error of that difference."""
    pairs = zip(one.row_errors, other.row_errors, strict=True)
    excess = [mine[by_cer] - theirs[by_cer] for mine, theirs in pairs]
    return sum(excess) <= 0 or sum(excess) < math.hypot(*excess)
