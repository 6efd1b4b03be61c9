"""Filling the template. Pictures and audio go into the page as data URLs, so it needs no files."""

import base64
import io
from dataclasses import replace
from itertools import groupby

import jinja2
import soundfile

from asrflow.base.console import format_seconds
from asrflow.base.errors import UserError
from asrflow.corpus.metrics import SourceMetrics
from asrflow.io.rows import SAMPLE_RATE, Row
from asrflow.report import charts
from asrflow.report.content import Content, Mistake
from asrflow.scoring.errors import GAP, align

LONGEST_AUDIO_SECONDS = 30
_SOURCE_COLUMNS = ("source", "set", "audio", "rows read", "kept", "lost", "why")


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asrflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_url": _data_url, "audio_url": _audio_url, "aligned": _aligned}
    return environment.get_template(name)


def render_report(content: Content) -> str:
    rate_name = "CER" if content.by_character else "WER"
    corpus_charts = [charts.hours_by_source(content.sources)] if content.sources else []
    if content.durations:
        corpus_charts.append(charts.duration_histogram(content.durations))
    points = content.sweep.points if content.sweep else ()
    return template("report.html").render(
        content=content,
        sources=(_SOURCE_COLUMNS, [*map(_source_row, content.sources)]),
        corpus_charts=corpus_charts,
        training_charts=charts.training_curves(content.history),
        latency_chart=content.latencies
        and charts.rate_against_latency(content.rates_by_latency, rate_name),
        sweep_charts=[
            charts.rate_against_setting(points, key, rate_name)
            for key in (points[0].settings if points else ())
        ],
        longest_audio=LONGEST_AUDIO_SECONDS,
    )


def _source_row(source: SourceMetrics) -> list[str]:
    counts = (f"{n:,}" for n in (source.rows_in, source.rows, sum(source.rejected.values())))
    why = "; ".join(f"{count:,} {reason}" for reason, count in source.rejected.items())
    return [source.name, source.split, format_seconds(3600 * source.hours), *counts, why]


def _aligned(mistake: Mistake, by_character: bool) -> list[tuple[str, str, str]]:
    """The kind of each edit, with what was said and what was recognised."""
    pairs = align(mistake.row.text, mistake.hypothesis, by_character)
    if not by_character:
        return [(_kind(pair), *pair) for pair in pairs]
    runs = ((kind, list(zip(*run, strict=True))) for kind, run in groupby(pairs, _kind))
    return [(kind, "".join(said), "".join(heard)) for kind, (said, heard) in runs]


def _kind(pair: tuple[str, str]) -> str:
    said, heard = pair
    if said == heard:
        return "correct"
    return "inserted" if said == GAP else "deleted" if heard == GAP else "substituted"


def _audio_url(row: Row) -> str | None:
    """Lossless, so that one hears what the model heard. None where the file has gone."""
    try:
        audio = replace(row, duration=min(row.duration, LONGEST_AUDIO_SECONDS)).load_audio()
    except UserError:
        return None
    soundfile.write(buffer := io.BytesIO(), audio.clip(-1, 1), SAMPLE_RATE, format="FLAC")
    return _data_url(buffer.getvalue(), "audio/flac")


def _data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
