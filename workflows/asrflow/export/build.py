"""An export's work: trace the graph, check it, and write the files around it."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx import check, client, fp16, int8, trace
from asrflow.acoustic.onnx.ctc import CtcGraph
from asrflow.acoustic.onnx.graph import Graphs
from asrflow.acoustic.onnx.streaming import ChunkGraph
from asrflow.acoustic.onnx.transducer import TransducerGraphs
from asrflow.base.console import format_rate, note
from asrflow.base.errors import UserError
from asrflow.base.files import digest_file, link_or_copy, read_json, write_json
from asrflow.base.memory import release_memory
from asrflow.export.card import Card, Credit
from asrflow.export.compatibility import compatibility_warnings
from asrflow.export.facts import ModelFacts
from asrflow.export.metrics import FP16_LARGEST, ChunkGraphCheck, ExportMetrics, Fp16Check, Served
from asrflow.export.nemo_copy import copy_nemo
from asrflow.export.riva.archive import EncryptionKey, write_riva_file
from asrflow.export.riva.lexicon import BOOST_NAME, VALUES_NAME, Lexicon, write_decoder_files
from asrflow.export.riva.scripts import Pipeline, file_stem, write_scripts
from asrflow.export.riva.tools import RivaTools
from asrflow.io.lookaheads import Lookahead
from asrflow.io.rows import Row
from asrflow.scoring.errors import count_errors
from asrflow.scoring.writing import Rewriter
from asrflow.store.artifact import Artifact
from asrflow.text.boost import Phrase, words_of
from asrflow.text.written import WrittenForm

_GRAPHS: dict[str, type[Graphs]] = {"ctc": CtcGraph, "transducer": TransducerGraphs}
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
    head: str
    served: Served
    lookahead: Lookahead | None
    dev: Sequence[Row]
    rewrite: Rewriter
    arpa: Path | None
    phrases: Sequence[Phrase]
    written_form: WrittenForm | None
    tools: RivaTools | None
    key: EncryptionKey | None
    is_own: bool
    """Whether the model was trained in this workspace."""
    lineage: Sequence[Artifact]
    credits: Sequence[Credit]
    left_out: Sequence[str]
    """This and the next begin with what is known before the work."""
    warnings: Sequence[str]

    def build(self) -> ExportMetrics:
        folder, settings, graphs = self.folder, self.served.settings, _GRAPHS[self.head]
        (folder / "riva").mkdir()
        copy_nemo(self.model, folder / _MODEL, self.head, self.lookahead)
        note("Writing the ONNX graphs and checking them against PyTorch.")
        facts, lexicon = self._trace()
        release_memory()
        for graph in [*folder.glob("onnx/*.onnx")] if settings.int8 else ():
            int8.write_int8(graph)
        for source, target in graphs.shared_files(folder).items():
            link_or_copy(source, target)

        # Tracing has changed the first model.
        model = self._restore()
        short_enough = [row for row in self.dev if row.duration <= check.LONGEST_SECONDS]
        rows = _evenly_spread(short_enough, settings.check_rows)
        checked = self._check(model, rows)
        release_memory()
        in_fp16 = _check_fp16(model, folder / graphs.MAIN, _evenly_spread(rows, _FP16_ROWS))
        precision = settings.precision
        if precision == "auto":
            precision = "fp16" if in_fp16.fits else "fp32"
        int8_bytes = _bytes_of(folder, "onnx/*.int8.onnx*")
        metrics = ExportMetrics(
            **checked,
            graph=graphs.MAIN,
            opset=settings.opset,
            ir_version=trace.ir_version(settings.opset),
            longest_seconds=facts.longest_seconds,
            client=_CLIENT if (folder / _CLIENT).exists() else None,
            onnx_bytes=_bytes_of(folder, "onnx/*.onnx*") - int8_bytes,
            int8_bytes=int8_bytes or None,
            int8_wer=self._int8_wer(model, rows) if settings.int8 else None,
            onnx_streaming=self._check_chunk_graph(model, rows) if facts.head.streams else None,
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
            model_file=None if self.is_own else str(self.model),
        )
        metrics.left_out += self._left_out(facts, metrics)
        metrics.warnings += self._warnings(metrics, lexicon)
        kind = read_json(folder / "onnx/config.json")["model_type"]
        digest = digest_file(folder / _MODEL)
        card = Card(
            self.name, facts, kind, digest, metrics, self.served, self.lineage, self.credits
        )
        (folder / "README.md").write_text(card.text(), encoding="utf-8")
        return metrics

    def _restore(self) -> AcousticModel:
        release_memory()
        return AcousticModel.restore(self.folder / _MODEL)

    def _trace(self) -> tuple[ModelFacts, Lexicon | None]:
        folder, settings, model = self.folder, self.served.settings, self._restore()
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
        _GRAPHS[self.head].write(model, folder, settings.opset)
        if self.lookahead and facts.head.streams:
            ChunkGraph.write(model, folder, settings.opset)
        if arrays := trace.feature_arrays(model):
            np.savez(folder / "onnx/features.npz", **arrays)
            shutil.copyfile(client.__file__, folder / _CLIENT)
        return facts, lexicon

    def _check(self, model: AcousticModel, rows: Sequence[Row]) -> dict[str, Any]:
        graphs = _GRAPHS[self.head](model, self.folder)
        comparison = check.Comparison(graphs, self.served.settings.tolerance)
        expected, found = comparison.on_rows(rows)
        return {
            "max_logit_difference": comparison.largest,
            "pytorch_wer": self._wer(rows, expected),
            "onnx_wer": self._wer(rows, found),
            "checked_rows": len(rows),
            "differing_transcripts": sum(a != b for a, b in zip(expected, found, strict=True)),
            "checked_batch_sizes": sorted(comparison.batch_sizes),
            "checked_seconds": comparison.probed_seconds,
        }

    def _check_chunk_graph(
        self, model: AcousticModel, rows: Sequence[Row]
    ) -> ChunkGraphCheck | None:
        if (lookahead := self.lookahead) is None:
            return None
        comparison = check.Comparison(
            ChunkGraph(model, self.folder), self.served.settings.tolerance
        )
        wer = self._wer(rows, comparison.in_chunks(rows))
        size = _bytes_of(self.folder, f"{ChunkGraph.MAIN}*")
        return ChunkGraphCheck(lookahead.ms, lookahead.chunk_ms, size, comparison.largest, wer)

    def _int8_wer(self, model: AcousticModel, rows: Sequence[Row]) -> float | None:
        graphs = _GRAPHS[self.head](model, self.folder, int8=True)
        return self._wer(rows, [check.greedy_text(graphs, row.load_audio()) for row in rows])

    def _wer(self, rows: Sequence[Row], texts: Sequence[str]) -> float | None:
        references = [row.text for row in rows]
        return count_errors(references, self.rewrite(rows, texts)).wer if rows else None

    def _write_for_riva(self, facts: ModelFacts, precision: str) -> str | None:
        """Returns the place of the `.riva` file, if one is written."""
        riva = self.folder / "riva"
        # This folder is handed on by itself, and the file holds the weights unencrypted.
        if not self.key:
            link_or_copy(self.folder / _MODEL, riva / _MODEL)
        riva_file = None
        if self.tools:
            riva_file = f"riva/{file_stem(self.name)}.riva"
            graph, *weights = trace.graph_files(self.folder / _GRAPHS[self.head].MAIN)
            sources = (self.folder / riva_file, self.folder / _MODEL, graph, facts.model_class)
            write_riva_file(self.tools, *sources, self.key, weights)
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

    def _left_out(self, facts: ModelFacts, metrics: ExportMetrics) -> Iterator[str]:
        head = facts.head
        if head.riva_format != "onnx":
            yield f"the .riva file: the Hydra scripts take a {head.name} as model.nemo."
        elif not self.tools:
            yield (
                "the .riva file, which needs NVIDIA's packages. Run `asrflow riva-tools` and "
                "export again; `make riva` does both."
            )
        if not metrics.client:
            yield f"{_CLIENT}, which cannot compute this model's kind of features."
        if self.lookahead and not head.streams:
            yield f"the graph of one chunk, which asrflow cannot write for a {head.name}."
        if "flashlight" not in head.decoders:
            yield f"an LM: a {head.name} is exported for greedy decoding."
        elif not self.arpa:
            yield "the word LM and lexicon. Give lm.arpa= or lm.text= to have them."
        if not metrics.checked_rows:
            yield (
                "the check on speech; the graph was checked on noise. Give corpus.dev= with rows "
                "of up to a minute for it."
            )
        if not self.is_own:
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
                f"with 8-bit weights the WER on the checked rows is {format_rate(int8_wer)}, and "
                f"without {format_rate(onnx_wer)}."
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


def _bytes_of(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.glob(pattern))
