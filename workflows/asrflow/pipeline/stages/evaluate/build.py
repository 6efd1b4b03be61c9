"""The evaluate stage's work: transcribe dev and test, and write the scores."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from asrflow.acoustic.chatter import chatter_to
from asrflow.acoustic.decoding.batching import spread_sample
from asrflow.acoustic.settings import NO_LM, LmWeights
from asrflow.base.console import note
from asrflow.base.files import write_json
from asrflow.base.rows import Row, merged_manifest, read_rows
from asrflow.config.schema import Config
from asrflow.pipeline.held_out import rows_left_out
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.stages.evaluate.leaks import find_trained_on, training_rows
from asrflow.scoring.analysis import ScoredRow, analyse, overall_scores
from asrflow.scoring.bootstrap import compare
from asrflow.scoring.errors import ErrorCounts, count_errors
from asrflow.store.artifact import Artifact, Metrics
from asrflow.store.store import Store
from asrflow.text.normalise import Normaliser
from asrflow.text.scripts import is_unspaced

Texts = dict[LmWeights, list[str]]
"""Some rows' transcripts under each of several weights."""
Decode = Callable[[Sequence[Row], Sequence[LmWeights], str], Texts]


@dataclass(frozen=True)
class Evaluation:
    config: Config
    model: TrainedModel
    merges: Mapping[str, Artifact]
    """By split."""
    arpa: Path | None
    store: Store

    @property
    def by_character(self) -> bool:
        alphabet = "".join(merge.metrics[split]["alphabet"] for split, merge in self.merges.items())
        return is_unspaced(self.config.text.language, alphabet)

    def build(self, folder: Path) -> Metrics:
        rows = {
            split: list(read_rows(merged_manifest(merge.path, split)))
            for split, merge in self.merges.items()
        }
        with chatter_to(folder / "evaluate.log"):
            weights, transcripts = self._decode(rows, folder)
        metrics: Metrics = {"leading_rate": "cer" if self.by_character else "wer"}
        metrics["decoding"] = {"strategy": self.config.decoding.strategy}
        if self.arpa:
            metrics["decoding"] |= asdict(weights)
        if self.model.artifact is None:
            metrics["model_file"] = str(self.model.path)
        held_out = [row for split in rows.values() for row in split]
        trained_on = find_trained_on(held_out, training_rows(self.store, self.model.artifact))
        analyses = {}
        for split in rows:
            greedy, texts = transcripts[split][NO_LM], transcripts[split][weights]
            records = self._records(rows[split], greedy, texts, trained_on)
            lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            with (folder / f"{split}.jsonl").open("w", -1, "utf-8", "backslashreplace") as file:
                file.writelines(lines)
            metrics[split] = None
            if rows[split]:
                scored = _scored(rows[split], texts)
                analyses[split] = analyse(scored, self.by_character)
                metrics[split] = {
                    **overall_scores(scored),
                    "rows_left_out": rows_left_out(self.merges[split], split),
                    "rows_trained_on": sum(r.fields["audio_id"] in trained_on for r in rows[split]),
                    "by_source": analyses[split]["by_source"],
                    **(self._beside_greedy(rows[split], greedy, scored) if self.arpa else {}),
                }
        write_json(folder / "analysis.json", analyses)
        return metrics

    def _decode(
        self, rows: Mapping[str, Sequence[Row]], folder: Path
    ) -> tuple[LmWeights, dict[str, Texts]]:
        settings, decode, dev = self.config.decoding, self._load_decoder(), rows["dev"]
        is_tuned = settings.uses_lm and settings.is_tuned
        weights = settings.weight_grid[0] if settings.uses_lm else NO_LM
        if is_tuned:
            sample = spread_sample(dev, settings.tuning_seconds)
            candidates = [NO_LM, *settings.weight_grid]
            tried = _errors(sample, decode(sample, candidates, "trying LM weights on dev"))
            table = [{**asdict(key), **counts.as_json()} for key, counts in tried.items()]
            write_json(folder / "tuning.json", table)
            weights = min(tried, key=lambda key: (self._badness(tried[key]), key))
        on_dev = decode(dev, [NO_LM, weights], "transcribing dev")
        if is_tuned:
            # The weights may have been chosen on a part of dev.
            errors = _errors(dev, on_dev)
            if self._badness(errors[weights]) >= self._badness(errors[NO_LM]):
                weights = NO_LM
        on_test = decode(rows["test"], [NO_LM, weights], "transcribing test")
        return weights, {"dev": on_dev, "test": on_test}

    def _load_decoder(self) -> Decode:
        from asrflow.acoustic.decoding.beam import Searches
        from asrflow.acoustic.decoding.decoder import Decoder, audio_progress
        from asrflow.acoustic.model.model import AcousticModel

        settings = self.config.decoding
        model = AcousticModel.restore(self.model.path, inference_device(self.config))
        if self.arpa:
            note("Loading the language model.")
        decoder = Decoder(model, settings.chunking)
        searches = Searches(model, settings.beam_size, self.arpa)
        # A model from elsewhere may write the capitals and marks that the references have lost.
        normalise = str if self.model.artifact else Normaliser(self.config.text)

        def decode(rows: Sequence[Row], candidates: Sequence[LmWeights], description: str) -> Texts:
            chosen = {weights: searches.choose(weights) for weights in candidates}
            with audio_progress(description, sum(row.duration for row in rows)) as advance:
                found = decoder.decode_rows(
                    rows, [*chosen.values()], settings.batch_seconds, advance
                )
            return {key: [*map(normalise, texts)] for key, texts in zip(chosen, found, strict=True)}

        return decode

    def _badness(self, counts: ErrorCounts) -> tuple[int, int]:
        words, characters = counts.errors, counts.character_errors
        return (characters, words) if self.by_character else (words, characters)

    def _records(
        self, rows: Sequence[Row], greedy: Sequence[str], texts: Sequence[str], trained_on: set[str]
    ) -> Iterator[dict[str, Any]]:
        for row, plain, text in zip(rows, greedy, texts, strict=True):
            record = {**row.fields, "audio_filepath": row.audio_filepath, "pred_text": text}
            if self.arpa:
                record["greedy_text"] = plain
            if row.fields["audio_id"] in trained_on:
                record["trained_on"] = True
            yield record

    def _beside_greedy(
        self, rows: Sequence[Row], greedy: Sequence[str], scored: Sequence[ScoredRow]
    ) -> Metrics:
        plain = _scored(rows, greedy)
        comparison = compare(
            [row.counts for row in plain], [row.counts for row in scored], self.by_character
        )
        return {"greedy": overall_scores(plain), "against_greedy": asdict(comparison)}


def inference_device(config: Config) -> str:
    stays_on_cpu = config.decoding.device == "auto" and config.trainer.accelerator == "cpu"
    return "cpu" if stays_on_cpu else config.decoding.device


def _errors(rows: Sequence[Row], texts: Texts) -> dict[LmWeights, ErrorCounts]:
    references = [row.text for row in rows]
    return {weights: count_errors(references, found) for weights, found in texts.items()}


def _name(row: Row) -> str:
    offset = row.fields.get("original_offset", row.offset)
    file = row.fields.get("original_filepath", row.audio_filepath)
    return f"{file} at {offset:g} s" if offset else file


def _scored(rows: Sequence[Row], texts: Sequence[str]) -> list[ScoredRow]:
    return [
        ScoredRow(
            _name(row),
            row.text,
            text,
            row.fields.get("source"),
            None if (speaker := row.fields.get("speaker")) is None else str(speaker),
            row.duration,
        )
        for row, text in zip(rows, texts, strict=True)
    ]
