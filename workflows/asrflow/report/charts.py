"""The report's charts, each as SVG."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, MaxNLocator, NullFormatter

from asrflow.base.console import printable
from asrflow.corpus.metrics import SourceMetrics
from asrflow.scoring.evaluation import Rates

_BLUE, _ORANGE, _GREEN = "#2563a8", "#d9730d", "#2f8f6b"
_SPLIT_COLOURS = {"train": _BLUE, "dev": _ORANGE, "test": _GREEN}
_CURVE_COLOURS = _BLUE, _ORANGE, _GREEN
_ERROR_RATES = {"val_wer": "WER", "val_cer": "CER", "train_cer": "CER on training rows"}
_MOST_POINTS = 1000
_LONGEST_LABEL = 28
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "asrflow",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
}


@dataclass
class Chart:
    title: str
    svg: bytes = b""


@contextmanager
def _drawing(chart: Chart, x: str, y: str, height: float = 2.7) -> Iterator[Axes]:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Glyph|Matplotlib currently does not support)")
        figure = Figure((4.4, height), layout="constrained")
        axes = figure.add_subplot(xlabel=printable(x), ylabel=y)
        yield axes
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    chart.svg = buffer.getvalue()


def hours_by_source(sources: Sequence[SourceMetrics]) -> Chart:
    chart = Chart("Audio by source")
    unit, scale = ("hours", 1) if max(s.hours for s in sources) >= 2 else ("minutes", 60)
    with _drawing(chart, unit, "", height=max(2.7, 0.22 * len(sources))) as axes:
        axes.barh(
            range(len(sources)),
            [scale * source.hours for source in sources],
            color=[_SPLIT_COLOURS[source.split] for source in sources],
            tick_label=[_label(source.name) for source in sources],
        )
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
    return chart


def duration_histogram(durations: Mapping[str, Sequence[float]]) -> Chart:
    chart = Chart("Durations")
    with _drawing(chart, "seconds", "rows") as axes:
        axes.hist(
            [np.asarray(values) for values in durations.values()],
            bins=40,
            stacked=True,
            color=[_SPLIT_COLOURS[split] for split in durations],
            label=list(durations),
        )
        axes.legend()
    return chart


def training_curves(history: Sequence[Mapping[str, float]]) -> list[Chart]:
    charts = []
    for title, y, scale, series in (
        ("Training loss", "CTC loss", 1, {"loss": "loss"}),
        ("Learning rate", "rate", 1, {"lr": "learning rate"}),
        ("Validation error", "%", 100, _ERROR_RATES),
    ):
        curves = {label: _curve(history, key) for key, label in series.items()}
        if not (curves := {label: curve for label, curve in curves.items() if len(curve)}):
            continue
        charts.append(Chart(title))
        with _drawing(charts[-1], "step", y) as axes:
            for (label, curve), colour in zip(curves.items(), _CURVE_COLOURS, strict=False):
                marker = "." if len(curve) < 50 else ""
                axes.plot(curve[:, 0], scale * curve[:, 1], marker=marker, c=colour, label=label)
            axes.set_ylim(bottom=0)
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=(1, 2, 5, 10)))
            if len(curves) > 1:
                axes.legend()
    return charts


def rate_against_setting(
    key: str, values: list[Any], scores: Sequence[Rates], metric: str
) -> Chart:
    """Of a sweep's trials, best first: the value that each gave to `key`, and its dev scores."""
    chart = Chart(f"Dev {metric.upper()} against {key}")
    with _drawing(chart, key, f"dev {metric.upper()}, %") as axes:
        if any(isinstance(value, str) for value in values):
            names = sorted(set(map(str, values)))
            values = [names.index(str(value)) for value in values]
            axes.set_xticks(range(len(names)), list(map(_label, names)), rotation=15, ha="right")
        else:
            if min(values) > 0 and max(values) >= 10 * min(values):
                axes.set_xscale("log")
                axes.xaxis.set_minor_formatter(NullFormatter())
            if len(set(values)) <= 6:
                axes.set_xticks(sorted(set(values)))
            axes.xaxis.set_major_formatter(FormatStrFormatter("%.4g"))
        # The best is drawn last, so that nothing hides it.
        for value, own in reversed(list(zip(values, scores, strict=True))):
            colour, label = (_ORANGE, "best") if own is scores[0] else (_BLUE, None)
            axes.vlines(
                value, *(100 * end for end in own.interval(metric)), color=colour, alpha=0.4
            )
            axes.plot(value, 100 * own.rate(metric), "o", color=colour, label=label)
        axes.margins(x=0.15)
        axes.legend()
    return chart


def rate_against_latency(rates: Mapping[str, Mapping[int, float]], rate_name: str) -> Chart:
    chart = Chart(f"{rate_name} against latency")
    with _drawing(chart, "latency, ms", f"{rate_name}, %") as axes:
        for split, curve in rates.items():
            percent = [100 * rate for rate in curve.values()]
            axes.plot(list(curve), percent, marker="o", c=_SPLIT_COLOURS[split], label=split)
            axes.set_xticks(list(curve))
        axes.set_ylim(bottom=0)
        axes.legend()
    return chart


def _curve(history: Sequence[Mapping[str, float]], key: str) -> np.ndarray:
    """Pairs of step and value; for a long run, the means of neighbours."""
    pairs = [(record["step"], record[key]) for record in history if record.get(key) is not None]
    points = np.array(pairs, dtype=float).reshape(-1, 2)
    points = points[np.isfinite(points[:, 1])]
    if len(points) <= _MOST_POINTS:
        return points
    return np.array([part.mean(axis=0) for part in np.array_split(points, _MOST_POINTS)])


def _label(text: str) -> str:
    text = " ".join(printable(text).encode(errors="replace").decode().split())
    return text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}"
