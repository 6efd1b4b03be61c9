"""An export's work: trace the graph, check it, and write the files around it."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx import check, fp16, streaming, trace
from asrflow.base.console import format_rate, note
from asrflow.base.errors import UserError
from asrflow.base.files import digest_file, write_json
from asrflow.export.card import Card
from asrflow.export.compatibility import compatibility_warnings
from asrflow.export.facts import ModelFacts
from asrflow.export.metrics import FP16_LARGEST, ChunkGraphCheck, ExportMetrics, Fp16Check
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
from asrflow.export.riva.archive import EncryptionKey, write_riva_file
from asrflow.export.riva.lexicon import BOOST_NAME, VALUES_NAME, Lexicon, write_decoder_files
from asrflow.export.riva.scripts import Pipeline, file_stem, write_scripts
from asrflow.export.riva.tools import RivaTools
from asrflow.export.served import Served
from asrflow.io.lookaheads import Lookahead
from asrflow.io.rows import Row
from asrflow.store.artifact import Artifact
from asrflow.text.boost import Phrase, words_of
from asrflow.text.written import WrittenForm

_MODEL, _CLIENT = "model.nemo", "transcribe.py"
_FP16_ROWS = 16
# Other audio may give larger values than the checked rows did.
_FP16_HEADROOM = 2
_NOISE_SECONDS = 10
_NOTABLE_LOSS = 0.01


@dataclass(frozen=True, kw_only=True)
class Export:
    folder: Path
    name: str
    model: Path
    served: Served
    lookahead: Lookahead | None
    dev: Sequence[Row]
    arpa: Path | None
    phrases: Sequence[Phrase]
    written_form: WrittenForm | None
    tools: RivaTools | None
    key: EncryptionKey | None
    train: Artifact | None
    merge: Artifact | None
    tokenizer: Artifact | None
    lineage: Sequence[Artifact]
    left_out: Sequence[str]
    """This and the next begin with what is known before the work."""
    warnings: Sequence[str]

    def build(self) -> ExportMetrics:
        folder, settings = self.folder, self.served.settings
        for name in ("onnx", "riva"):
            (folder / name).mkdir()
        copy_nemo(self.model, folder / _MODEL, self.lookahead)
        note("Writing the ONNX graph and checking it against PyTorch.")
        facts, lexicon, ir_version = self._trace()

        # Tracing has changed the first model.
        model = AcousticModel.restore(folder / _MODEL)
        graph, small = folder / "onnx" / GRAPH_NAME, folder / "onnx" / INT8_NAME
        short_enough = [row for row in self.dev if row.duration <= check.LONGEST_SECONDS]
        rows = _evenly_spread(short_enough, settings.check_rows)
        checked = check.check_graph(model, graph, rows, settings.tolerance)
        chunked = self._check_chunk_graph(model, rows)
        note("Checking the graph's range for fp16, and writing it with 8-bit weights.")
        in_fp16 = _check_fp16(model, graph, _evenly_spread(rows, _FP16_ROWS))
        trace.write_int8(graph, small, graph_bytes(graph))

        precision = settings.precision
        if precision == "auto":
            precision = "fp16" if in_fp16.fits else "fp32"
        metrics = ExportMetrics(
            **checked,
            opset=settings.opset,
            ir_version=ir_version,
            longest_seconds=facts.longest_seconds,
            client=_CLIENT if (folder / _CLIENT).exists() else None,
            onnx_bytes=graph_bytes(graph),
            int8_bytes=graph_bytes(small),
            int8_wer=check.greedy_wer(model, small, rows),
            onnx_streaming=chunked,
            fp16=in_fp16,
            precision=precision,
            riva_file=self._write_for_riva(facts, precision),
            encrypted=bool(self.key),
            language_code=settings.language_code,
            ms_per_timestep=facts.ms_per_timestep,
            decoder=settings.decoder,
            flashlight=self.served.flashlight,
            primary_metric=self.served.offline.primary_metric if self.served.offline else None,
            served=self.served.rates(),
            lexicon_words=len(lexicon.words) if lexicon else None,
            unspellable_words=len(lexicon.left_out) if lexicon else None,
            dev_words_not_in_lexicon=_share_missing(self.dev, lexicon),
            boosted_phrases=len(self.phrases),
            written_form=bool(self.written_form),
            left_out=[*self.left_out],
            warnings=[*compatibility_warnings(facts, settings.opset), *self.warnings],
            model_file=None if self.train else str(self.model),
        )
        metrics.left_out += self._left_out(metrics)
        metrics.warnings += self._warnings(metrics, lexicon)
        origin = (self.train, self.merge, self.tokenizer, self.lineage)
        card = Card(self.name, facts, digest_file(folder / _MODEL), metrics, self.served, *origin)
        (folder / "README.md").write_text(card.text(), encoding="utf-8")
        return metrics

    def _trace(self) -> tuple[ModelFacts, Lexicon | None, int]:
        folder, settings = self.folder, self.served.settings
        model, onnx = AcousticModel.restore(folder / _MODEL), folder / "onnx"
        facts = prepare_for_tracing(model, folder / _MODEL, check.LONGEST_SECONDS)
        lexicon = None
        if self.arpa:
            lexicon = write_decoder_files(
                folder / "riva", self.arpa, model.spell, facts.pieces, words_of(self.phrases)
            )
            if not lexicon.words and settings.decoder == "flashlight":
                raise UserError(
                    f"the model can write none of the words of {self.arpa}, such as "
                    f"{_some(lexicon.left_out)}. Give lm.arpa= a word-level ARPA file in the "
                    "model's language and case, or use export.decoder=greedy."
                )
        if arrays := trace.feature_arrays(model):
            np.savez(onnx / FEATURES_NAME, **arrays)
            shutil.copyfile(Path(__file__).with_name("client.py"), folder / _CLIENT)
        trace.trace_graph(model, onnx / GRAPH_NAME, settings.opset)
        ir_version = complete_onnx_folder(onnx, facts)
        if self.lookahead:
            (chunked := folder / STREAMING_FOLDER).mkdir()
            sizes = streaming.trace_chunk_graph(model, chunked / GRAPH_NAME, settings.opset)
            complete_streaming_folder(chunked, facts, sizes)
        return facts, lexicon, ir_version

    def _check_chunk_graph(
        self, model: AcousticModel, rows: Sequence[Row]
    ) -> ChunkGraphCheck | None:
        if self.lookahead is None:
            return None
        graph = self.folder / STREAMING_FOLDER / GRAPH_NAME
        found = check.check_chunk_graph(model, graph, rows, self.served.settings.tolerance)
        return ChunkGraphCheck(
            self.lookahead.ms, self.lookahead.chunk_ms, graph_bytes(graph), *found
        )

    def _write_for_riva(self, facts: ModelFacts, precision: str) -> str | None:
        """Returns the place of the `.riva` file, if one is written."""
        riva, graph = self.folder / "riva", self.folder / "onnx" / GRAPH_NAME
        # This folder is handed on by itself, and the file holds the weights unencrypted.
        if not self.key:
            _link_or_copy(self.folder / _MODEL, riva / _MODEL)
        riva_file = None
        if self.tools:
            riva_file = f"riva/{file_stem(self.name)}.riva"
            sources = (self.folder / riva_file, self.folder / _MODEL, graph, facts.model_class)
            write_riva_file(self.tools, *sources, self.key, external_weights(graph))
        if values := self.served.flashlight:
            write_json(riva / VALUES_NAME, values)
        if self.phrases:
            lines = "".join(f"{phrase.text}\t{phrase.weight:g}\n" for phrase in self.phrases)
            (riva / BOOST_NAME).write_text(lines, encoding="utf-8")
        if self.written_form:
            self.written_form.write_grammars(riva)
        settings = self.served.settings.model_copy(update={"precision": precision})
        pipeline = Pipeline(self.name, facts, settings, values, bool(riva_file), bool(self.key))
        write_scripts(riva, pipeline)
        return riva_file

    def _left_out(self, metrics: ExportMetrics) -> Iterator[str]:
        if not self.tools:
            yield (
                "the .riva file, which needs NVIDIA's packages. Run `asrflow riva-tools` and "
                "export again; `make riva` does both."
            )
        if not metrics.client:
            yield f"{_CLIENT}, which cannot compute this model's kind of features."
        if not self.arpa:
            yield "the word LM and lexicon. Give lm.arpa= or lm.text= to have them."
        if not metrics.checked_rows:
            yield (
                "the check on speech; the graph was checked on noise. Give corpus.dev= with rows "
                "of up to a minute for it."
            )
        if not self.train:
            yield "the card's data, recipe and lineage, since the model was trained elsewhere."

    def _warnings(self, metrics: ExportMetrics, lexicon: Lexicon | None) -> Iterator[str]:
        if lexicon and lexicon.left_out:
            yield (
                f"the model cannot write {len(lexicon.left_out):,} words, such as "
                f"{_some(lexicon.left_out)}; the lexicon lacks them."
            )
        if (dev := metrics.served.get("dev")) and dev.offline > dev.greedy:
            yield (
                f"Riva's flashlight decoder gets {format_rate(dev.offline)} of dev wrong, and "
                f"greedy decoding {format_rate(dev.greedy)}. It writes only the lexicon's "
                f"words, which lacks {format_rate(metrics.dev_words_not_in_lexicon)} of those in "
                "dev. Add text with lm.text=, or use export.decoder=greedy."
            )
        if not metrics.fp16.fits:
            yield metrics.describe_precision()
        int8_wer, onnx_wer = metrics.int8_wer, metrics.onnx_wer
        if int8_wer is not None and onnx_wer is not None and int8_wer > onnx_wer + _NOTABLE_LOSS:
            yield (
                f"{INT8_NAME} has a WER of {format_rate(int8_wer)} on the checked rows, and "
                f"{GRAPH_NAME} {format_rate(onnx_wer)}."
            )
        if metrics.encrypted:
            yield "hand on only riva/: model.nemo and onnx/ hold the same weights unencrypted."
            yield (
                "nemo2riva does not encrypt a speech recogniser's graph, so check that your "
                "riva-build opens this one."
            )


def prepare_for_tracing(model: AcousticModel, nemo: Path, seconds: float) -> ModelFacts:
    """The model was restored from `nemo`, and its graph is to take this much audio."""
    sizes = model.subsampling_factor, model.parameter_count, trace.cover_seconds(model, seconds)
    return ModelFacts(type(model.nemo).__name__, ModelInfo.of_file(nemo), model.pieces, *sizes)


def _check_fp16(model: AcousticModel, graph: Path, rows: Sequence[Row]) -> Fp16Check:
    clips = [row.load_audio() for row in rows] or [check.noise(_NOISE_SECONDS)]
    peak, node = fp16.largest_activation(model, graph, clips)
    fits = peak * _FP16_HEADROOM < FP16_LARGEST
    return Fp16Check(peak, node, sum(row.duration for row in rows), fits)


def _evenly_spread(rows: Sequence[Row], limit: int) -> list[Row]:
    count = min(limit, len(rows))
    return [rows[index * len(rows) // count] for index in range(count)]


def _share_missing(rows: Sequence[Row], lexicon: Lexicon | None) -> float | None:
    if not (lexicon and rows):
        return None
    words = [word for row in rows for word in row.text.split()]
    return sum(word not in lexicon.words for word in words) / max(1, len(words))


def _some(words: Sequence[str]) -> str:
    return ", ".join(map(repr, words[:3]))


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
