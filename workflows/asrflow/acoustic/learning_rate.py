"""The learning rate as a function of the step."""

import math

from asrflow.acoustic.settings import OptimSettings


def learning_rate(optim: OptimSettings, step: int, max_steps: int) -> float:
    """The rate of a step counted from 1. It reaches `optim.lr` at the end of the warm-up."""
    peak, warmup = float(optim.lr), int(optim.sched.warmup_steps)
    if step <= warmup:
        return peak * step / warmup
    floor = min(optim.sched.min_lr, peak)
    if optim.sched.name == "NoamAnnealing":
        return max(floor, peak * math.sqrt(max(warmup, 1) / step))
    done = (step - warmup - 1) / (max_steps - warmup)
    return floor + (peak - floor) * (1 + math.cos(math.pi * done)) / 2
