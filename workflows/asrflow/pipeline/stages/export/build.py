"""The export stage's work: trace the graph, check it, and write the files around it."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrflow.acoustic.chatter import chatter_to
from asrflow.base.console import format_rate, note
from asrflow.base.errors import UserError
from asrflow.base.rows import Row, merged_manifest, read_rows
from asrflow.base.settings import Choice
from asrflow.export.card import Card
from asrflow.export.compatibility import compatibility_warnings
from asrflow.export.facts import ModelFacts
from asrflow.export.onnx_folder import GRAPH_NAME, complete_onnx_folder, has_external_weights
from asrflow.export.riva.archive import EncryptionKey, write_riva_file
from asrflow.export.riva.language import UNKNOWN_LANGUAGE
from asrflow.export.riva.lexicon import Lexicon, write_decoder_files
from asrflow.export.riva.scripts import Pipeline, file_stem, write_scripts
from asrflow.export.riva.tools import RivaTools
from asrflow.export.settings import ExportSettings
from asrflow.pipeline.refs import MODEL_FILE, TrainedModel
from asrflow.store.artifact import Artifact, Metrics


@dataclass(frozen=True)
class Export:
    name: str
    settings: ExportSettings
    """With `auto` resolved."""
    choices: Sequence[Choice]
    model: TrainedModel
    dev: Artifact | None
    arpa: Path | None
    evaluation: Artifact | None
    lineage: Sequence[Artifact]
    tools: RivaTools | None
    key: EncryptionKey | None

    def build(self, folder: Path) -> Metrics:
        onnx, riva = folder / "onnx", folder / "riva"
        onnx.mkdir()
        riva.mkdir()
        dev = list(read_rows(merged_manifest(self.dev.path, "dev"))) if self.dev else []
        note("Writing the ONNX graph and checking it against PyTorch.")
        with chatter_to(folder / "export.log"):
            facts, lexicon, metrics = self._work_with_model(onnx, riva, dev)

        shutil.copyfile(self.model.path, folder / MODEL_FILE)
        _link_or_copy(folder / MODEL_FILE, riva / MODEL_FILE)
        riva_file = None
        if self.tools and not has_external_weights(onnx / GRAPH_NAME):
            riva_file = riva / f"{file_stem(self.name)}.riva"
            sources = (folder / MODEL_FILE, onnx / GRAPH_NAME, facts.model_class)
            write_riva_file(self.tools, riva_file, *sources, self.key)
        encrypted = bool(riva_file and self.key)
        write_scripts(riva, Pipeline(self.name, facts, self.settings, bool(riva_file), encrypted))

        metrics |= {
            "opset": self.settings.opset,
            "longest_seconds": facts.longest_seconds,
            "ms_per_timestep": facts.ms_per_timestep,
            "language_code": self.settings.language_code,
            "decoder": self.settings.decoder,
            "lexicon_words": len(lexicon.words) if lexicon else None,
            "dev_words_not_in_lexicon": _share_missing(dev, lexicon) if lexicon and dev else None,
            "riva_file": riva_file and riva_file.relative_to(folder).as_posix(),
            "encrypted": encrypted,
        }
        if self.model.artifact is None:
            metrics["model_file"] = str(self.model.path)
        metrics["left_out"] = list(self._left_out(metrics))
        metrics["warnings"] = list(self._warnings(facts, lexicon, metrics))
        (folder / "README.md").write_text(self._card(facts, metrics), encoding="utf-8")
        return metrics

    def _work_with_model(
        self, onnx: Path, riva: Path, dev: Sequence[Row]
    ) -> tuple[ModelFacts, Lexicon | None, Metrics]:
        from asrflow.acoustic.model.model import AcousticModel
        from asrflow.acoustic.onnx import check, trace

        model = AcousticModel.restore(self.model.path)
        trace.cover_seconds(model, check.LONGEST_SECONDS)
        facts = ModelFacts(**trace.describe_model(model))
        lexicon = None
        if self.arpa:
            lexicon = write_decoder_files(riva, self.arpa, model.spell, facts.pieces)
            if not lexicon.words and self.settings.decoder == "flashlight":
                words = lexicon.left_out
                raise UserError(
                    f"the model can write none of the {len(words):,} words of {self.arpa}, such as "
                    f"{_some(words)}. Give export.word_arpa= a word-level ARPA file in the "
                    "model's language and case, or use export.decoder=greedy."
                )
        trace.trace_graph(model, onnx / GRAPH_NAME, self.settings.opset)
        del model
        ir_version = complete_onnx_folder(onnx, facts)
        short_enough = [row for row in dev if row.duration <= check.LONGEST_SECONDS]
        rows = _evenly_spread(short_enough, self.settings.check_rows)
        untouched = AcousticModel.restore(self.model.path)
        checked = check.check_graph(untouched, onnx / GRAPH_NAME, rows, self.settings.tolerance)
        return facts, lexicon, {**checked, "ir_version": ir_version}

    def _left_out(self, metrics: Metrics) -> Iterator[str]:
        if not self.tools:
            yield (
                "the .riva file, which needs NVIDIA's packages. Run `asrflow riva-tools` and "
                "export again; `make riva` does both."
            )
        elif not metrics["riva_file"]:
            yield "the .riva file, as the graph exceeds 2 GB. The Hydra scripts convert the .nemo."
        if not self.arpa:
            yield "the word LM and lexicon. Give export.word_arpa= or lm.text= to have them."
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
                f"the model cannot write {len(lexicon.left_out):,} of the LM's words, such as "
                f"{_some(lexicon.left_out)}; the lexicon lacks them."
            )
        missing, wer = metrics["dev_words_not_in_lexicon"], metrics["pytorch_wer"]
        if self.settings.decoder == "flashlight" and missing and wer is not None and missing > wer:
            yield (
                f"Riva's flashlight decoder writes only the lexicon's words, which lacks "
                f"{format_rate(missing)} of those in dev, while greedy decoding gets "
                f"{format_rate(wer)} wrong. Add text with lm.text=, or use export.decoder=greedy."
            )
        if metrics["encrypted"]:
            yield "only the .riva file is encrypted; model.nemo and onnx/ hold the same weights."

    def _card(self, facts: ModelFacts, metrics: Metrics) -> str:
        model = self.model
        train, merge, tokenizer, evaluation = (
            artifact.record if artifact else None
            for artifact in (model.artifact, model.merge, model.tokenizer, self.evaluation)
        )
        lineage = [artifact.record for artifact in self.lineage]
        return Card(
            self.name, facts, model.digest, metrics, train, merge, tokenizer, evaluation, lineage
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
