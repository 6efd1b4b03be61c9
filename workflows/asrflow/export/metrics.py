"""What an export measures, and its figures as the summary and the card give them."""

from dataclasses import dataclass

from msgspec import Struct, field

from asrflow.acoustic.settings import RIVA_PRUNING
from asrflow.base.console import TextTable, format_rate
from asrflow.base.metrics import StageMetrics
from asrflow.export.settings import ExportSettings
from asrflow.scoring.evaluation import EvaluationMetrics, Scores, SetScores
from asrflow.scoring.evaluation_tables import latency_table

FP16_LARGEST = 65504


class Fp16Check(Struct):
    largest_activation: float
    node: str
    seconds: float
    fits: bool


class ChunkGraphCheck(Struct):
    lookahead_ms: int
    latency_ms: int
    bytes: int
    max_logit_difference: float
    wer: float | None


class StreamedRates(Struct):
    rows: int
    greedy: float
    offline: float
    streaming: float


class ServedRates(Struct):
    rows: int
    greedy: float
    offline: float
    rows_trained_on: int
    part: StreamedRates | None
    """Of the rows on which streaming was scored."""


@dataclass(frozen=True)
class Served:
    """The decoder that an export ships, and its scores."""

    settings: ExportSettings
    """With `auto` resolved, but for the precision."""
    evaluate: EvaluationMetrics | None = None
    """The run's own. None, like the next, where there is no dev or test set."""
    offline: EvaluationMetrics | None = None
    streaming: EvaluationMetrics | None = None

    @property
    def flashlight(self) -> dict[str, float] | None:
        if self.settings.decoder != "flashlight":
            return None
        return self.settings.flashlight.model_dump() | RIVA_PRUNING

    def rates(self) -> dict[str, ServedRates]:
        if (offline := self.offline) is None:
            return {}

        def unstreamed(scores: SetScores) -> tuple[int, float, float]:
            whole_rows = scores.offline or scores
            greedy = offline.primary(scores.greedy or whole_rows)
            return scores.rows, greedy, offline.primary(whole_rows)

        parts = {
            split: StreamedRates(*unstreamed(scores), offline.primary(scores))
            for split, scores in (self.streaming.splits if self.streaming else {}).items()
        }
        return {
            split: ServedRates(*unstreamed(scores), scores.rows_trained_on, parts.get(split))
            for split, scores in offline.splits.items()
        }

    def scores(self) -> dict[tuple[str, str], Scores]:
        """By set and decoding, all that the offline evaluation and the run's own have."""
        return {
            (split, label.partition(", ")[2] or "greedy"): scores
            for split in self.rates()
            for evaluation in filter(None, (self.evaluate, self.offline))
            for label, scores in evaluation.variants(split).items()
        }

    def latencies(self) -> TextTable | None:
        """From the run's own evaluation if that streams, since it has all rows."""
        tables = (latency_table(each) for each in (self.evaluate, self.streaming) if each)
        return next(filter(None, tables), None)


class GraphCheck(StageMetrics):
    max_logit_difference: float
    pytorch_wer: float | None
    onnx_wer: float | None
    checked_rows: int
    differing_transcripts: int
    checked_batch_sizes: list[int]
    checked_seconds: list[float]


class ExportMetrics(GraphCheck, kw_only=True):
    opset: int
    ir_version: int
    longest_seconds: float | None
    client: str | None
    onnx_bytes: int
    int8_bytes: int | None
    int8_wer: float | None
    onnx_streaming: ChunkGraphCheck | None
    fp16: Fp16Check
    precision: str
    riva_file: str | None
    encrypted: bool
    language_code: str
    ms_per_timestep: int
    decoder: str
    flashlight: dict[str, int | float] | None
    primary_metric: str | None = field(name="leading_rate")
    served: dict[str, ServedRates]
    lexicon_words: int | None
    unspellable_words: int | None
    dev_words_not_in_lexicon: float | None
    boosted_phrases: int
    written_form: bool
    left_out: list[str]
    warnings: list[str]
    graph: str = "onnx/model.onnx"
    """The one that reads the features."""
    model_file: str | None = None

    def graph_table(self) -> TextTable:
        graphs = [(self.graph, self.onnx_bytes, self.onnx_wer)]
        if self.int8_bytes:
            graphs.append(
                (self.graph.replace(".onnx", ".int8.onnx"), self.int8_bytes, self.int8_wer)
            )
        if chunked := self.onnx_streaming:
            graphs.append(("onnx-streaming/model.onnx", chunked.bytes, chunked.wer))
        rows = [(name, f"{size / 1e6:,.1f} MB", format_rate(wer)) for name, size, wer in graphs]
        header = ("model", "size", f"greedy WER on {self.checked_rows:,} dev rows")
        return header, [("in PyTorch", "-", format_rate(self.pytorch_wer)), *rows]

    def served_table(self) -> TextTable:
        rows = []
        for split, whole in self.served.items():
            part = whole.part
            if not part or part.rows < whole.rows:
                rates = map(format_rate, (whole.greedy, whole.offline, None))
                rows.append((split, f"{whole.rows:,}", *rates))
            if part:
                rates = map(format_rate, (part.greedy, part.offline, part.streaming))
                rows.append((split, f"{part.rows:,} of {whole.rows:,}", *rates))
        metric = str(self.primary_metric).upper()
        return ["set", "rows", f"greedy {metric}", f"offline {metric}", f"streaming {metric}"], rows

    def describe_precision(self) -> str:
        """What the check found, and what the scripts do."""
        check, precision = self.fp16, self.precision
        audio = f"{check.seconds:.0f} s of dev audio" if check.seconds else "noise"
        found = f"on {audio}, the graph's largest activation is {check.largest_activation:,.0f}"
        if check.fits:
            asked = ", as export.precision asks" if precision == "fp32" else ""
            found += f", and fp16 holds {FP16_LARGEST:,}"
            return f"{found}. The scripts build in {precision}{asked}."
        overflows = "overflows" if check.largest_activation > FP16_LARGEST else "nearly overflows"
        found += f", in {check.node}. That {overflows} fp16, which holds {FP16_LARGEST:,}"
        if precision == "fp32":
            return f"{found}, so the scripts build in fp32."
        return f"{found}. With export.precision=fp16 Riva may write nothing but blanks."
