"""The export stage's work: trace the graph, check it, and write the files around it."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrflow import export as package
from asrflow.acoustic.chatter import chatter_to
from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.console import format_rate, note
from asrflow.base.errors import UserError
from asrflow.base.files import digest_file, write_json
from asrflow.base.settings import Choice
from asrflow.config.schema import Config
from asrflow.export.card import Card
from asrflow.export.compatibility import compatibility_warnings
from asrflow.export.facts import ModelFacts
from asrflow.export.nemo_copy import copy_nemo
from asrflow.export.onnx_folder import (
    FEATURES_NAME,
    GRAPH_NAME,
    INT8_NAME,
    STREAMING_FOLDER,
    complete_onnx_folder,
    complete_streaming_folder,
    external_weights,
    graph_bytes,
)
from asrflow.export.precision import describe_precision, fits_fp16
from asrflow.export.riva.archive import EncryptionKey, write_riva_file
from asrflow.export.riva.language import UNKNOWN_LANGUAGE
from asrflow.export.riva.lexicon import BOOST_NAME, VALUES_NAME, Lexicon, write_decoder_files
from asrflow.export.riva.scripts import Pipeline, file_stem, write_scripts
from asrflow.export.riva.tools import RivaTools
from asrflow.export.settings import ExportSettings
from asrflow.io.lookaheads import Lookahead
from asrflow.io.rows import Row, merged_manifest, read_rows
from asrflow.pipeline.refs import MODEL_FILE, TrainedModel
from asrflow.pipeline.stages.export.served import Served, spoken_language
from asrflow.store.artifact import Artifact, Metrics
from asrflow.text.boost import Phrase, words_of
from asrflow.text.written import WrittenForm, written_form_obstacle

CLIENT_NAME = "transcribe.py"
_CLIENT = Path(package.__file__).with_name("client.py")
_FP16_ROWS = 16
_NOISE_SECONDS = 10
_NOTABLE_LOSS = 0.01


@dataclass(frozen=True)
class Export:
    config: Config
    served: Served
    choices: Sequence[Choice]
    model: TrainedModel
    lookahead: Lookahead | None
    dev: Artifact | None
    arpa: Path | None
    phrases: Sequence[Phrase]
    written_form: WrittenForm | None
    lineage: Sequence[Artifact]
    tools: RivaTools | None
    key: EncryptionKey | None

    @property
    def settings(self) -> ExportSettings:
        """With `auto` resolved, but for the precision."""
        return self.served.settings

    def build(self, folder: Path) -> Metrics:
        for name in ("onnx", "riva"):
            (folder / name).mkdir()
        dev = list(read_rows(merged_manifest(self.dev.path, "dev"))) if self.dev else []
        self._copy_model(folder / MODEL_FILE)
        note("Writing the ONNX graph and checking it against PyTorch.")
        with chatter_to(log := folder / "export.log"):
            facts, lexicon, metrics = self._trace(folder)
            metrics |= self._measure(folder, dev)
        # It is full of this machine's paths, and of use only after a failure.
        log.unlink()

        precision = self.settings.precision
        if precision == "auto":
            precision = "fp16" if metrics["fp16"]["fits"] else "fp32"
        metrics |= self._write_for_riva(folder, facts, precision) | self.served.metrics()
        metrics |= {
            "opset": self.settings.opset,
            "longest_seconds": facts.longest_seconds,
            "ms_per_timestep": facts.ms_per_timestep,
            "language_code": self.settings.language_code,
            "decoder": self.settings.decoder,
            "precision": precision,
            "lexicon_words": len(lexicon.words) if lexicon else None,
            "unspellable_words": len(lexicon.left_out) if lexicon else None,
            "dev_words_not_in_lexicon": _share_missing(dev, lexicon) if lexicon and dev else None,
            "boosted_phrases": len(self.phrases),
            "written_form": bool(self.written_form),
        }
        if self.model.artifact is None:
            metrics["model_file"] = str(self.model.path)
        metrics["left_out"] = list(self._left_out(metrics))
        metrics["warnings"] = list(self._warnings(facts, lexicon, metrics))
        (folder / "README.md").write_text(self._card(folder, facts, metrics), encoding="utf-8")
        return metrics

    def _copy_model(self, target: Path) -> None:
        if not ModelInfo.of_file(self.model.path).is_hybrid:
            return copy_nemo(self.model.path, target, self.lookahead)
        from asrflow.acoustic.model.hybrid import write_ctc_side

        note("The model is a hybrid. Its encoder and CTC head are exported as a CTC model.")
        write_ctc_side(self.model.path, plain := target.with_suffix(".ctc"))
        copy_nemo(plain, target, self.lookahead)
        plain.unlink()

    def _trace(self, folder: Path) -> tuple[ModelFacts, Lexicon | None, Metrics]:
        from asrflow.acoustic.model.model import AcousticModel
        from asrflow.acoustic.onnx import check, streaming, trace
        from asrflow.acoustic.onnx.features import feature_arrays

        model, onnx = AcousticModel.restore(folder / MODEL_FILE), folder / "onnx"
        trace.cover_seconds(model, check.LONGEST_SECONDS)
        facts = ModelFacts(**trace.describe_model(model))
        lexicon = None
        if self.arpa:
            lexicon = write_decoder_files(
                folder / "riva", self.arpa, model.spell, facts.pieces, words_of(self.phrases)
            )
            if not lexicon.words and self.settings.decoder == "flashlight":
                raise UserError(
                    f"the model can write none of the words of {self.arpa}, such as "
                    f"{_some(lexicon.left_out)}. Give lm.arpa= a word-level ARPA file in the "
                    "model's language and case, or use export.decoder=greedy."
                )
        if arrays := feature_arrays(model):
            np.savez(onnx / FEATURES_NAME, **arrays)
            shutil.copyfile(_CLIENT, folder / CLIENT_NAME)
        trace.trace_graph(model, onnx / GRAPH_NAME, self.settings.opset)
        ir_version = complete_onnx_folder(onnx, facts)
        if self.lookahead:
            (chunked := folder / STREAMING_FOLDER).mkdir()
            sizes = streaming.trace_chunk_graph(model, chunked / GRAPH_NAME, self.settings.opset)
            complete_streaming_folder(chunked, facts, sizes)
        return facts, lexicon, {"ir_version": ir_version, "client": arrays and CLIENT_NAME}

    def _measure(self, folder: Path, dev: Sequence[Row]) -> Metrics:
        from asrflow.acoustic.model.model import AcousticModel
        from asrflow.acoustic.onnx import check, fp16, int8, streaming

        # Tracing has changed the first model.
        model = AcousticModel.restore(folder / MODEL_FILE)
        graph, small = folder / "onnx" / GRAPH_NAME, folder / "onnx" / INT8_NAME
        short_enough = [row for row in dev if row.duration <= check.LONGEST_SECONDS]
        rows = _evenly_spread(short_enough, self.settings.check_rows)
        metrics = check.check_graph(model, graph, rows, self.settings.tolerance)
        chunked = folder / STREAMING_FOLDER / GRAPH_NAME
        metrics["onnx_streaming"] = self.lookahead and {
            "lookahead_ms": self.lookahead.ms,
            "latency_ms": self.lookahead.chunk_ms,
            "bytes": graph_bytes(chunked),
            **streaming.check_chunk_graph(model, chunked, rows, self.settings.tolerance),
        }

        note("Checking the graph's range for fp16, and writing it with 8-bit weights.")
        few = _evenly_spread(rows, _FP16_ROWS)
        clips = [row.load_audio() for row in few] or [check.noise(_NOISE_SECONDS)]
        peak = fp16.largest_activation(model, graph, clips)
        int8.write_int8(graph, small, graph_bytes(graph))
        return metrics | {
            "onnx_bytes": graph_bytes(graph),
            "int8_bytes": graph_bytes(small),
            "int8_wer": int8.greedy_wer(model, small, rows),
            "fp16": {
                "largest_activation": peak.value,
                "node": peak.node,
                "seconds": sum(row.duration for row in few),
                "fits": fits_fp16(peak.value),
            },
        }

    def _write_for_riva(self, folder: Path, facts: ModelFacts, precision: str) -> Metrics:
        riva, graph, name = folder / "riva", folder / "onnx" / GRAPH_NAME, self.config.name
        _link_or_copy(folder / MODEL_FILE, riva / MODEL_FILE)
        riva_file = None
        if self.tools:
            riva_file = riva / f"{file_stem(name)}.riva"
            sources = (folder / MODEL_FILE, graph, facts.model_class)
            write_riva_file(self.tools, riva_file, *sources, self.key, external_weights(graph))
        if values := self.served.flashlight:
            write_json(riva / VALUES_NAME, values)
        if self.phrases:
            lines = "".join(f"{phrase.text}\t{phrase.weight:g}\n" for phrase in self.phrases)
            (riva / BOOST_NAME).write_text(lines, encoding="utf-8")
        if self.written_form:
            self.written_form.write_grammars(riva)
        settings = self.settings.model_copy(update={"precision": precision})
        write_scripts(
            riva, Pipeline(name, facts, settings, values, bool(riva_file), bool(self.key))
        )
        return {
            "riva_file": riva_file and riva_file.relative_to(folder).as_posix(),
            "encrypted": bool(self.key),
        }

    def _left_out(self, metrics: Metrics) -> Iterator[str]:
        if not self.tools:
            yield (
                "the .riva file, which needs NVIDIA's packages. Run `asrflow riva-tools` and "
                "export again; `make riva` does both."
            )
        if not metrics["client"]:
            yield f"{CLIENT_NAME}, which cannot compute this model's kind of features."
        obstacle = written_form_obstacle(spoken_language(self.config))
        if obstacle and self.config.export.written_form == "auto":
            yield f"the grammars with which Riva writes digits: {obstacle}"
        if not self.arpa:
            yield "the word LM and lexicon. Give lm.arpa= or lm.text= to have them."
        if not metrics["checked_rows"]:
            yield (
                "the check on speech; the graph was checked on noise. Give corpus.dev= with rows "
                "of up to a minute for it."
            )
        if not self.model.artifact:
            yield "the card's data, recipe and lineage, since the model was trained elsewhere."

    def _warnings(
        self, facts: ModelFacts, lexicon: Lexicon | None, metrics: Metrics
    ) -> Iterator[str]:
        yield from compatibility_warnings(facts, self.settings.opset)
        if UNKNOWN_LANGUAGE in self.choices:
            yield (
                f"the model's language is not known, so Riva's scripts say {UNKNOWN_LANGUAGE.value}"
                ". Set export.language_code to the right code."
            )
        if lexicon and lexicon.left_out:
            yield (
                f"the model cannot write {len(lexicon.left_out):,} words, such as "
                f"{_some(lexicon.left_out)}; the lexicon lacks them."
            )
        yield from self.served.warnings(metrics["dev_words_not_in_lexicon"])
        if not metrics["fp16"]["fits"]:
            yield describe_precision(metrics)
        int8_wer, onnx_wer = metrics["int8_wer"], metrics["onnx_wer"]
        if int8_wer is not None and int8_wer > onnx_wer + _NOTABLE_LOSS:
            yield (
                f"{INT8_NAME} has a WER of {format_rate(int8_wer)} on the checked rows, and "
                f"{GRAPH_NAME} {format_rate(onnx_wer)}."
            )
        if metrics["encrypted"]:
            yield "only the .riva file is encrypted; model.nemo and onnx/ hold the same weights."
            yield (
                "nemo2riva does not encrypt a speech recogniser's graph, so check that your "
                "riva-build opens this one."
            )

    def _card(self, folder: Path, facts: ModelFacts, metrics: Metrics) -> str:
        model, digest = self.model, digest_file(folder / MODEL_FILE)
        train, merge, tokenizer = (
            artifact.record if artifact else None
            for artifact in (model.artifact, model.merge, model.tokenizer)
        )
        scores, lineage = self.served.scores(), [artifact.record for artifact in self.lineage]
        name, latencies = self.config.name, self.served.latencies()
        return Card(
            name, facts, digest, metrics, train, merge, tokenizer, scores, lineage, latencies
        ).text()


def _evenly_spread(rows: Sequence[Row], limit: int) -> list[Row]:
    count = min(limit, len(rows))
    return [rows[index * len(rows) // count] for index in range(count)]


def _share_missing(rows: Sequence[Row], lexicon: Lexicon) -> float:
    words = [word for row in rows for word in row.text.split()]
    return sum(word not in lexicon.words for word in words) / max(1, len(words))


def _some(words: Sequence[str]) -> str:
    return ", ".join(map(repr, words[:3]))


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
