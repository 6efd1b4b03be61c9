"""The page, in Markdown."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import metadata

import torch

from benchmarks.gpu_check.runner import Verdict
from benchmarks.measure import describe_machine

_AIMS = {"speed-stock": 3.0, "speed-lhotse": 1.4}


def describe_gpus() -> str:
    names = Counter(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    return (
        f"{', '.join(f'{count} × {name}' for name, count in names.items())}; {describe_machine()}; "
        f"torch {torch.__version__}, NeMo {metadata.version('nemo_toolkit')}"
    )


def page(machine: str, verdicts: Sequence[Verdict], planned: int, is_small: bool) -> str:
    counts = Counter(verdict.status for verdict in verdicts)
    counts["not reached"] = planned - len(verdicts)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    minutes = sum(verdict.seconds for verdict in verdicts) / 60
    rows = [
        (each.check.name, each.check.description, each.status, each.found, f"{each.seconds:.0f}")
        for each in verdicts
    ]
    parts = [
        "# GPU check",
        f"{time.strftime('%Y-%m-%d')}: {_as_text(machine)}.",
        f"**{tally}**, in {minutes:.1f} minutes. Each check's output is in `logs/`.",
        _table(("Check", "Path", "Verdict", "Found", "Seconds"), rows),
    ]
    if measured := [verdict for verdict in verdicts if verdict.figures]:
        parts += ["## Training speed", _speed_note(is_small), _speeds(measured)]
    return "\n\n".join(parts) + "\n"


def _speed_note(is_small: bool) -> str:
    if is_small:
        return "With `--small` a toy model takes two steps, so these figures say nothing."
    return (
        "Conformer-Large on one GPU, timed once. Padding does not count as audio. On an H100 "
        "asrflow aims at {:g} times stock NeMo, and {:g} times NeMo with Lhotse buckets."
    ).format(*_AIMS.values())


def _speeds(measured: Sequence[Verdict]) -> str:
    speeds = {verdict.check.name: verdict.figures["speed"] for verdict in measured}
    head = ("", "Precision", "Audio s / s", "× stock", "× Lhotse")
    rows = [
        (
            check.description,
            figures["precision"],
            f"{figures['speed']:,.0f}",
            *(f"{figures['speed'] / speeds[peer]:.2f}" if peer in speeds else "" for peer in _AIMS),
            f"{figures['seconds_a_step']:.0f}",
            f"{figures['padding']:.1%}",
            f"{figures['data_wait']:.1%}",
            f"{figures['gpu_mb']:,.0f}",
        )
        for check, _, _, figures, _ in measured
    ]
    return _table((*head, "Audio s / step", "Padding", "Data wait", "GPU MB"), rows)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(_as_text, cells))} |" for cells in lines)


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*_<>\[\]|&]", r"\\\g<0>", " ".join(text.split()))
