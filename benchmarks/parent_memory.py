"""The GPU memory that tuning a 0.6B FastConformer needs, summed on a CPU.

    python -m benchmarks.parent_memory

Encoders of that width with two and three layers run forward in bf16, and torch's profiler counts
the bytes that stay allocated for the backward pass. Those grow linearly with layers and with rows.
"""

import tempfile

import torch
from torch.profiler import ProfilerActivity, profile

from asrflow.acoustic.heads import ctc
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.memory import (
    GPU_MEMORY_KEPT_FREE,
    RESERVED_COPIES_OF_THE_WEIGHTS,
    made_up_batch,
)
from asrflow.acoustic.training.objective import Objective
from asrflow.acoustic.training.objective.transcripts import HeadLoss
from asrflow.acoustic.training.transforms.runner import LayerRunner
from asrflow.base.console import say, say_table
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.overrides import quoted
from asrflow.config.recipe import CorpusFacts
from asrflow.corpus.metrics import MergeMetrics
from asrflow.pipeline.run import Run

_LAYERS, _WIDTH = 24, 1024
_ROW_SECONDS = 20
_CARD_BYTES = 24e9


def three_layers() -> AcousticModel:
    shape = f"model.encoder.d_model={_WIDTH}", "model.encoder.n_layers=3"
    with tempfile.TemporaryDirectory() as root:
        run = Run(compose_config(["model=fastconformer_ctc_large", *shape, f"root={quoted(root)}"]))
        facts = CorpusFacts.of(MergeMetrics.of(run.need("merge")).train)
        network = resolve_training(run.config, facts).network
        return ctc.build(network, run.need("tokenizer").path)


def held_bytes(model: AcousticModel, layers: int, rows: int, recomputes: bool) -> int:
    batch, whole = made_up_batch(rows, _ROW_SECONDS, torch.device("cpu")), model.encoder.layers
    model.encoder.layers = whole[:layers]
    with (
        LayerRunner(model.layers, recomputes).in_place(),
        profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler,
        torch.autocast("cpu", torch.bfloat16),
    ):
        _kept_for_the_count = Objective(model, {"head": HeadLoss(ctc, model, 1)})(batch)
    model.encoder.layers = whole
    return sum(event.self_cpu_memory_usage for event in profiler.key_averages())


def activations(model: AcousticModel, rows: int, frozen: int, recomputes: bool) -> int:
    """Of the whole encoder. A frozen layer holds nothing, a recomputed one all at its turn."""
    two, three = (held_bytes(model, layers, rows, recomputes) for layers in (2, 3))
    total = two + (_LAYERS - frozen - 2) * (three - two)
    if recomputes:
        total += held_bytes(model, 3, rows, False) - held_bytes(model, 2, rows, False)
    return total


def main() -> None:
    model = three_layers()
    model.nemo.train()
    a_layer = sum(weight.numel() for weight in model.layers[0].parameters())
    weights = model.parameter_count + (_LAYERS - 3) * a_layer
    table = []
    for frozen, recomputes in ((0, False), (0, True), (_LAYERS // 2, False)):
        model.encoder.pre_encode.requires_grad_(not frozen)
        one, two = (activations(model, rows, frozen, recomputes) for rows in (1, 2))
        trained = weights - frozen * a_layer
        # Besides the weights: their gradient, and what the memory probe keeps in reserve.
        fixed = 4 * (weights + (1 + RESERVED_COPIES_OF_THE_WEIGHTS) * trained) + 2 * one - two
        rows = (_CARD_BYTES * (1 - GPU_MEMORY_KEPT_FREE) - fixed) // (two - one)
        figures = f"{fixed / 1e9:.1f}", f"{(two - one) / 1e6:,.0f}", f"{rows * _ROW_SECONDS:,.0f}"
        table.append((str(frozen), "yes" if recomputes else "no", *figures))
    say(f"{weights / 1e6:,.0f}M weights, rows of {_ROW_SECONDS} s, bf16 and AdamW\n")
    header = "frozen layers", "recomputed", "fixed GB", "MB a row", "seconds that fit in 24 GB"
    say_table(header, table)


if __name__ == "__main__":
    main()
