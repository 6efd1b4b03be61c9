"""The model card. It holds no path of the workspace, so that it can be published as it is."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from asrflow.acoustic.training.metrics import TrainMetrics
from asrflow.base.console import format_rate, printable
from asrflow.base.settings import dotted_items
from asrflow.corpus.metrics import MergeMetrics
from asrflow.export.card_usage import loading, requests
from asrflow.export.facts import ModelFacts
from asrflow.export.metrics import ExportMetrics, Served
from asrflow.scoring.evaluation import Scores
from asrflow.store.artifact import Artifact
from asrflow.tokenizer.metrics import TokenizerMetrics

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")
_ENCODER_SETTINGS = ("n_layers", "d_model", "n_heads", "conv_kernel_size", "att_context_size")
_NOT_RECORDED = "Not recorded: the model was trained elsewhere."
_IN_WINDOWS = "with the streaming script's chunks and padding, each window normalised by itself"
_THROUGH_CACHES = "with the model run through its caches, where Riva reads the past audio again"


@dataclass(frozen=True)
class Credit:
    """Another model that this one owes something to."""

    roles: list[str]
    name: str
    licence: str
    error_rates: dict[str, float]

    def row(self) -> tuple[str, ...]:
        licence = self.licence
        if found := re.fullmatch(r"cc-(by.*)-(\d\.\d)", licence):
            licence = (
                f"{licence.upper()}, https://creativecommons.org/licenses/{found[1]}/{found[2]}/"
            )
        rates = (format_rate(self.error_rates.get(split)) for split in ("dev", "test"))
        return ", ".join(self.roles), self.name, licence, *rates


@dataclass(frozen=True)
class Card:
    name: str
    facts: ModelFacts
    onnx_asr_kind: str
    model_digest: str
    export: ExportMetrics
    served: Served
    lineage: Sequence[Artifact]
    """The nearest first."""
    credits: Sequence[Credit]

    def text(self) -> str:
        sections = {
            "Scores": self._scores(),
            "Credits": self._credits(),
            "Data": self._data(),
            "Model and tokenizer": self._model(),
            "Recipe": self._recipe(),
            "ONNX check": self._check(),
            "Limits": self._limits(),
            "Loading": loading(self.facts, self.export, self.onnx_asr_kind),
            "Requests to Riva": requests(self.export),
            "Lineage": self._lineage(),
        }
        blocks = [
            f"# {plain(self.name)}",
            f"A {self.facts.head.name} speech recogniser with {self.facts.parameters:,} "
            "parameters, exported by asrflow.",
        ]
        for title, paragraphs in sections.items():
            if written := list(paragraphs):
                blocks += [f"## {title}", *written]
        return "\n\n".join(blocks) + "\n"

    def _made(self, stage: str) -> Artifact | None:
        """The model's own training, or its input of this stage."""
        train = next((each for each in self.lineage if each.stage == "train"), None)
        if train is None or stage == "train":
            return train
        return next(each for each in self.lineage if each.label == train.inputs[stage].label)

    def _scores(self) -> Iterator[str]:
        if not (served := self.export.served):
            yield "None: there was no dev or test set."
            return
        yield table(*self.export.served_table())
        yield (
            "No Riva server was asked: asrflow computed these scores itself. Offline is the "
            f"scripts' {self.export.decoder} decoder on each whole row."
        )
        if self.served.streaming:
            how = _THROUGH_CACHES if self.facts.lookahead else _IN_WINDOWS
            yield (
                f"Streaming is that decoder {how}. It is slow to score, so it has a part of a set "
                "(`export.streaming_seconds`), and the other two are given for the same rows."
            )
        if values := self.export.flashlight:
            listed = ", ".join(f"`{name}={value:g}`" for name, value in values.items())
            yield f"The scripts carry the values that were scored: {listed}."
        if self.export.boosted_phrases:
            yield "The offline and streaming scores are with the boosted phrases."
        interval = "95 % interval"
        header = ("set", "decoding", "WER", interval, "CER", interval, "words", "rows")
        yield table(
            header, (_score_row(*label, scores) for label, scores in self.served.scores().items())
        )
        yield "The intervals are bootstrapped. What was tuned on dev scores a little better there."
        if latencies := self.served.latencies():
            yield "Through the caches, at each lookahead. The graphs have the chosen one."
            yield table(*latencies)
        for split, scores in served.items():
            if seen := scores.rows_trained_on:
                yield (
                    f"The model was trained on {seen:,} of the {split} rows. The scores leave them "
                    "out, unless the set has no others."
                )

    def _credits(self) -> Iterator[str]:
        if not self.credits:
            return
        metric = (self.export.primary_metric or "wer").upper()
        header = ("role", "model", "licence", f"dev {metric}", f"test {metric}")
        yield table(header, (each.row() for each in self.credits))
        changes = "trained as below, and then " if self._made("train") else ""
        yield (
            "Their licences may bind this model too. Keep this section when you pass it on: CC BY "
            "demands credit, and a note of changes. The weights were "
            f"{changes}converted to the formats here. "
            "The scores are greedy, on this card's sets. For one that is missing, run `asrflow "
            "evaluate --from MODEL` on those sets, and export again."
        )

    def _data(self) -> Iterator[str]:
        if (merge := self._made("merge")) is None:
            yield _NOT_RECORDED
            return
        metrics = MergeMetrics.of(merge)
        rows = []
        for split, whole in metrics.splits.items():
            sizes = [(each.name, each.rows, each.hours) for each in metrics.sources_of(split)]
            sizes.append(("(all)", whole.rows, whole.hours))
            rows += [(split, name, f"{count:,}", f"{hours:,.3f}") for name, count, hours in sizes]
        yield table(("set", "source", "rows", "hours"), rows)
        yield f"Alphabet of the training text: {plain(metrics.train.alphabet[:200])}"
        if not merge.config["corpus"]["train"]:
            yield "This is asrflow's demo corpus: synthetic German, spoken by espeak-ng."

    def _model(self) -> Iterator[str]:
        facts, encoder = self.facts, self.facts.info.encoder
        made = self._made("tokenizer")
        kind = TokenizerMetrics.of(made).kind if made else facts.info.tokenizer_type or "char"
        rows = [
            ("class", facts.model_class),
            ("encoder", facts.info.encoder_class),
            *((name, encoder[name]) for name in _ENCODER_SETTINGS if name in encoder),
            ("subsampling", f"{facts.subsampling_factor}×, {facts.ms_per_timestep} ms a timestep"),
            ("features", facts.feature_summary),
            ("tokenizer", f"{kind}, {len(facts.pieces):,} pieces"),
            ("language code in Riva", self.export.language_code),
            ("decoder in Riva", self.export.decoder),
        ]
        yield table(("property", "value"), rows)

    def _recipe(self) -> Iterator[str]:
        if (train := self._made("train")) is None:
            yield _NOT_RECORDED
            return
        settings, metrics = train.settings, TrainMetrics.of(train)
        yield f"{metrics.steps:,} steps. The weights are {plain(metrics.final_model)}."
        training = {name: settings["model"].get(name) for name in ("optim", "spec_augment")}
        items = dotted_items({**settings, "model": training})
        yield table(("setting", "value"), (item for item in items if item[1] not in (None, {})))

    def _check(self) -> Iterator[str]:
        export = self.export
        yield (
            f"`{export.graph}` has opset {export.opset} and IR version {export.ir_version}. "
            f"In onnxruntime, in batches of up to {max(export.checked_batch_sizes)} and on "
            f"audio of {export.checked_seconds[0]:g} to {export.checked_seconds[-1]:g} s, "
            f"its log-probabilities were within {export.max_logit_difference:.1e} of PyTorch's."
        )
        if chunked := export.onnx_streaming:
            yield (
                f"`onnx-streaming/model.onnx`, run in chunks of {chunked.latency_ms} ms, was "
                f"within {chunked.max_logit_difference:.1e} of PyTorch's pass over each row."
            )
        yield table(*export.graph_table())
        yield plain(f"Precision in Riva: {export.describe_precision()}")

    def _limits(self) -> Iterator[str]:
        lines = ["asrflow has not run the Riva scripts against a server."]
        if longest := self.facts.longest_seconds:
            lines.append(f"The ONNX graph takes up to {longest:g} s of audio at a time.")
        lines += [f"Left out: {gap}" for gap in self.export.left_out]
        lines += [f"Warning: {warning}" for warning in self.export.warnings]
        yield "\n".join(f"- {plain(line.replace('`', ''))}" for line in lines)

    def _lineage(self) -> Iterator[str]:
        yield f"SHA-256 of `model.nemo`: `{self.model_digest}`"
        if self.lineage:
            header = ("stage", "key", "built (UTC)", "asrflow", "NeMo")
            yield table(header, map(_lineage_row, self.lineage))
            yield "In the workspace, `asrflow show KEY` prints what made each."


def _lineage_row(made: Artifact) -> list[str]:
    versions = (made.packages.get(name, "-") for name in ("asrflow", "nemo_toolkit"))
    return [made.stage, made.key, made.created[:16].replace("T", " "), *versions]


def _score_row(split: str, decoding: str, scores: Scores) -> list[str]:
    cells = [split, decoding]
    for metric in ("wer", "cer"):
        interval = " to ".join(map(format_rate, scores.interval(metric)))
        cells += [format_rate(scores.rate(metric)), interval]
    return [*cells, f"{scores.words:,}", f"{scores.rows:,}"]


def plain(value: object) -> str:
    """On one line, and with nothing that Markdown or HTML would act on."""
    text = " ".join(printable(value).split()).encode(errors="backslashreplace").decode()
    return _MARKUP.sub(r"\\\g<0>", text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(plain, line))} |" for line in lines)
