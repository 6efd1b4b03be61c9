"""The model card. It holds no path of the workspace, so that it can be published as it is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asrflow.base.console import format_rate
from asrflow.base.settings import dotted_items
from asrflow.export.card_usage import loading, requests
from asrflow.export.facts import ModelFacts
from asrflow.export.markdown import plain, table
from asrflow.export.precision import describe_precision
from asrflow.io.rows import SPLITS

Record = Mapping[str, Any]
Table = tuple[Sequence[str], Sequence[Sequence[str]]]

_ENCODER_SETTINGS = ("n_layers", "d_model", "n_heads", "conv_kernel_size", "att_context_size")
_NOT_RECORDED = "Not recorded: the model was trained elsewhere."
_IN_WINDOWS = "with the streaming script's chunks and padding, each window normalised by itself"
_THROUGH_CACHES = "with the model run through its caches, where Riva reads the past audio again"


@dataclass(frozen=True)
class Card:
    """Takes the export's metrics, and the records of the artifacts behind it."""

    name: str
    facts: ModelFacts
    model_digest: str
    export: Record
    train: Record | None
    merge: Record | None
    tokenizer: Record | None
    scores: Mapping[tuple[str, str], Record]
    """By set and decoding."""
    lineage: Sequence[Record]
    latencies: Table | None = None

    def text(self) -> str:
        sections = {
            "Scores": self._scores(),
            "Data": self._data(),
            "Model and tokenizer": self._model(),
            "Recipe": self._recipe(),
            "ONNX check": self._check(),
            "Limits": self._limits(),
            "Loading": loading(self.facts, self.export),
            "Requests to Riva": requests(self.export),
            "Lineage": self._lineage(),
        }
        blocks = [
            f"# {plain(self.name)}",
            f"A CTC speech recogniser with {self.facts.parameters:,} parameters, "
            "exported by asrflow.",
        ]
        for title, paragraphs in sections.items():
            if written := list(paragraphs):
                blocks += [f"## {title}", *written]
        return "\n\n".join(blocks) + "\n"

    def _scores(self) -> Iterator[str]:
        if not (served := self.export["served"]):
            yield "None: there was no dev or test set."
            return
        rate = self.export["leading_rate"]
        yield table(*served_table(served, rate))
        yield (
            "No Riva server was asked: asrflow computed these scores itself. Offline is the "
            f"scripts' {self.export['decoder']} decoder on each whole row. Streaming is that "
            f"decoder {_THROUGH_CACHES if self.facts.lookahead else _IN_WINDOWS}. "
            "Streaming is slow to score, so it has a bounded part of a set "
            "(`export.streaming_seconds`), and the other two are given for the same rows."
        )
        if values := self.export["flashlight"]:
            listed = ", ".join(f"`{name}={value:g}`" for name, value in values.items())
            yield f"The scripts carry the values that were scored: {listed}."
        if self.export["boosted_phrases"]:
            yield "The offline and streaming scores are with the boosted phrases."
        interval = "95 % interval"
        header = ("set", "decoding", "WER", interval, "CER", interval, "words", "rows")
        yield table(header, (_score_row(*label, scores) for label, scores in self.scores.items()))
        yield "The intervals are bootstrapped. What was tuned on dev scores a little better there."
        if self.latencies:
            yield "Through the caches, at each lookahead. The graphs have the chosen one."
            yield table(*self.latencies)
        for split, scores in served.items():
            if seen := scores["rows_trained_on"]:
                yield f"The model was trained on {seen:,} of the {split} rows."

    def _data(self) -> Iterator[str]:
        if self.merge is None:
            yield _NOT_RECORDED
            return
        metrics = self.merge["metrics"]
        parts = [(source["split"], source["name"], source) for source in metrics["sources"]]
        parts += [(split, "(all)", metrics[split]) for split in SPLITS]
        parts.sort(key=lambda part: SPLITS.index(part[0]))
        yield table(
            ("set", "source", "rows", "hours"),
            (
                (split, name, f"{size['rows']:,}", f"{size['hours']:,.3f}")
                for split, name, size in parts
            ),
        )
        yield f"Alphabet of the training text: {plain(metrics['train']['alphabet'][:200])}"
        if not self.merge["config"]["corpus"]["train"]:
            yield "This is asrflow's demo corpus: synthetic German, spoken by espeak-ng."

    def _model(self) -> Iterator[str]:
        facts = self.facts
        kind = self.tokenizer["metrics"]["kind"] if self.tokenizer else facts.tokenizer_type
        rows = [
            ("class", facts.model_class),
            ("encoder", facts.encoder_class),
            *((name, facts.encoder[name]) for name in _ENCODER_SETTINGS if name in facts.encoder),
            ("subsampling", f"{facts.subsampling_factor}×, {facts.ms_per_timestep} ms a timestep"),
            ("features", facts.feature_summary),
            ("tokenizer", f"{kind}, {len(facts.pieces):,} pieces"),
            ("language code in Riva", self.export["language_code"]),
            ("decoder in Riva", self.export["decoder"]),
        ]
        yield table(("property", "value"), rows)

    def _recipe(self) -> Iterator[str]:
        if self.train is None:
            yield _NOT_RECORDED
            return
        settings, metrics = self.train["settings"], self.train["metrics"]
        yield f"{metrics['steps']:,} steps. The weights are {plain(metrics['final_model'])}."
        training = {name: settings["model"].get(name) for name in ("optim", "spec_augment")}
        items = dotted_items({**settings, "model": training})
        yield table(("setting", "value"), (item for item in items if item[1] not in (None, {})))

    def _check(self) -> Iterator[str]:
        export = self.export
        yield (
            f"`onnx/model.onnx` has opset {export['opset']} and IR version {export['ir_version']}. "
            f"In onnxruntime, in batches of up to {max(export['checked_batch_sizes'])} and on "
            f"audio of {export['checked_seconds'][0]:g} to {export['checked_seconds'][-1]:g} s, "
            f"its log-probabilities were within {export['max_logit_difference']:.1e} of PyTorch's."
        )
        if chunked := export["onnx_streaming"]:
            yield (
                f"`onnx-streaming/model.onnx`, run in chunks of {chunked['latency_ms']} ms, was "
                f"within {chunked['max_logit_difference']:.1e} of PyTorch's pass over each row."
            )
        yield table(*graph_table(export))
        yield plain(f"Precision in Riva: {describe_precision(export)}")

    def _limits(self) -> Iterator[str]:
        lines = ["asrflow has not run the Riva scripts against a server."]
        if longest := self.facts.longest_seconds:
            lines.append(f"The ONNX graph takes up to {longest:g} s of audio at a time.")
        lines += [f"Left out: {gap}" for gap in self.export["left_out"]]
        lines += [f"Warning: {warning}" for warning in self.export["warnings"]]
        yield "\n".join(f"- {plain(line.replace('`', ''))}" for line in lines)

    def _lineage(self) -> Iterator[str]:
        yield f"SHA-256 of `model.nemo`: `{self.model_digest}`"
        if self.lineage:
            yield table(
                ("stage", "key", "built (UTC)", "asrflow", "NeMo"),
                (
                    (
                        record["stage"],
                        record["key"],
                        record["created"][:16].replace("T", " "),
                        *(
                            record["packages"].get(name, "-")
                            for name in ("asrflow", "nemo_toolkit")
                        ),
                    )
                    for record in self.lineage
                ),
            )
            yield "In the workspace, `asrflow show KEY` prints what made each."


def served_table(served: Record, rate: str) -> Table:
    rows = []
    for split, whole in served.items():
        part = whole["part"]
        if not part or part["rows"] < whole["rows"]:
            rows.append((split, f"{whole['rows']:,}", whole["greedy"], whole["offline"], None))
        if part:
            count = f"{part['rows']:,} of {whole['rows']:,}"
            rows.append((split, count, part["greedy"], part["offline"], part["streaming"]))
    header = [f"{name} {rate.upper()}" for name in ("greedy", "offline", "streaming")]
    return ["set", "rows", *header], [[*row[:2], *map(format_rate, row[2:])] for row in rows]


def graph_table(export: Record) -> Table:
    rows = [
        (name, f"{export[f'{kind}_bytes'] / 1e6:,.1f} MB", format_rate(export[f"{kind}_wer"]))
        for name, kind in (("onnx/model.onnx", "onnx"), ("onnx/model.int8.onnx", "int8"))
    ]
    if chunked := export.get("onnx_streaming"):
        size = f"{chunked['bytes'] / 1e6:,.1f} MB"
        rows.append(("onnx-streaming/model.onnx", size, format_rate(chunked["wer"])))
    header = ("model", "size", f"greedy WER on {export['checked_rows']:,} dev rows")
    return header, [("in PyTorch", "-", format_rate(export["pytorch_wer"])), *rows]


def _score_row(split: str, decoding: str, scores: Record) -> list[str]:
    cells = [split, decoding]
    for rate in ("wer", "cer"):
        cells += [
            format_rate(scores[rate]),
            " to ".join(map(format_rate, scores[f"{rate}_interval"])),
        ]
    return [*cells, f"{scores['words']:,}", f"{scores['rows']:,}"]
