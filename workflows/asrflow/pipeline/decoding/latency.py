"""A cache-aware model's lookaheads in an evaluation, and its error rate against latency."""

from typing import Any

from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.settings import DecodingSettings
from asrflow.io.lookaheads import Lookahead, choose_lookahead
from asrflow.pipeline.refs import TrainedModel


def model_lookaheads(model: TrainedModel) -> list[Lookahead]:
    return [] if model.hugging_face_ref else ModelInfo.of_file(model.path).lookaheads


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
