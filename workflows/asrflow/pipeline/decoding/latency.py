"""A cache-aware model's lookaheads in an evaluation, and its error rate against latency."""

from typing import Any

from asrflow.acoustic.settings import DecodingSettings
from asrflow.base.console import format_rate
from asrflow.export.nemo_copy import model_config
from asrflow.io.lookaheads import Lookahead, choose_lookahead, lookaheads_of
from asrflow.pipeline.held_out import HELD_OUT
from asrflow.pipeline.refs import TrainedModel
from asrflow.store.artifact import Metrics


def model_lookaheads(model: TrainedModel) -> list[Lookahead]:
    return [] if model.hugging_face_ref else lookaheads_of(model_config(model.path))


def describe_lookaheads(model: TrainedModel, settings: DecodingSettings) -> dict[str, Any]:
    """For an evaluation's key and metrics. It refuses a lookahead that the model lacks."""
    if not settings.streaming and settings.lookahead_ms is None:
        return {}
    lookaheads = model_lookaheads(model)
    if (chosen := choose_lookahead(lookaheads, settings.lookahead_ms)) is None:
        return {}
    described: dict[str, Any] = {"lookahead_ms": chosen.ms}
    if settings.streaming:
        described["lookaheads"] = [
            {"lookahead_ms": each.ms, "latency_ms": each.chunk_ms}
            for each in sorted(lookaheads, key=lambda each: each.ms)
        ]
    return described


def variant_name(lookahead_ms: int) -> str:
    """Of the scores and transcripts at a lookahead other than the chosen one."""
    return f"lookahead_{lookahead_ms}ms"


def rates_by_latency(metrics: Metrics) -> dict[str, dict[int, float]]:
    """An evaluation's leading rate by set, and then by latency in milliseconds."""
    rate, lookaheads = metrics["leading_rate"], metrics["decoding"].get("lookaheads", ())
    return {
        split: {
            each["latency_ms"]: scores.get(variant_name(each["lookahead_ms"]), scores)[rate]
            for each in lookaheads
        }
        for split in HELD_OUT
        if (scores := metrics[split])
    }


def latency_table(metrics: Metrics) -> tuple[list[str], list[list[str]]] | None:
    """None unless the evaluation streamed a cache-aware model."""
    decoding, rates = metrics["decoding"], rates_by_latency(metrics)
    if not rates or "lookaheads" not in decoding:
        return None
    rows = []
    for each in decoding["lookaheads"]:
        lookahead, latency = each["lookahead_ms"], each["latency_ms"]
        mark = " (chosen)" if lookahead == decoding["lookahead_ms"] else ""
        scores = (format_rate(curve[latency]) for curve in rates.values())
        rows.append([f"{lookahead} ms{mark}", f"{latency} ms", *scores])
    columns = (f"{split} {metrics['leading_rate'].upper()}" for split in rates)
    return ["lookahead", "latency", *columns], rows
