"""The evaluate stage's work: transcribe dev and test, and write the scores."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from asrflow.acoustic.chatter import chatter_to
from asrflow.acoustic.decoding.batching import batches, bounded_part
from asrflow.acoustic.settings import RIVA_PRUNING, SearchValues
from asrflow.base.files import write_json
from asrflow.config.schema import Config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.io.rows import Row, merged_manifest, read_rows
from asrflow.pipeline.decoding.latency import describe_lookaheads
from asrflow.pipeline.decoding.models import open_model
from asrflow.pipeline.decoding.searches import SearchSources
from asrflow.pipeline.held_out import rows_left_out
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.stages.evaluate.leaks import find_trained_on, training_rows
from asrflow.pipeline.stages.evaluate.parent import (
    PARENT,
    ScoredParent,
    describe_parent,
    greedy_texts,
)
from asrflow.pipeline.stages.evaluate.transcripts import ASKED, Transcriber, Transcripts
from asrflow.scoring.analysis import ScoredRow, analyse, overall_scores
from asrflow.scoring.bootstrap import compare
from asrflow.scoring.phrases import phrase_scores
from asrflow.store.artifact import Artifact, Metrics
from asrflow.store.store import Store
from asrflow.text.normalise import Normaliser, plain_normaliser
from asrflow.text.scripts import is_unspaced


@dataclass(frozen=True)
class Evaluation:
    config: Config
    model: TrainedModel
    merges: Mapping[str, Artifact]
    """By split."""
    sources: SearchSources
    store: Store
    parent: ScoredParent | None = None
    domain: Artifact | None = None
    """The merge of `parent_domain.test`."""

    @property
    def by_character(self) -> bool:
        alphabet = "".join(
            MergeMetrics.of(merge).splits[split].alphabet for split, merge in self.merges.items()
        )
        return is_unspaced(self.config.text.language, alphabet)

    def build(self, folder: Path) -> Metrics:
        whole = {
            split: list(read_rows(merged_manifest(merge.path, split)))
            for split, merge in self.merges.items()
        }
        if self.domain:
            whole[PARENT_DOMAIN] = list(read_rows(merged_manifest(self.domain.path, "test")))
        limit = self.config.decoding.max_seconds
        rows = {split: bounded_part(each, limit) for split, each in whole.items()}
        with chatter_to(folder / "evaluate.log"):
            transcripts = self._transcribe(rows, whole["dev"])
            about_parent = self._transcribe_with_parent(rows, transcripts)
        if transcripts.tuning:
            write_json(folder / "tuning.json", transcripts.tuning.table())
        metrics: Metrics = {"leading_rate": "cer" if self.by_character else "wer"}
        metrics["decoding"] = self._describe_decoding(transcripts.values)
        if self.model.artifact is None:
            metrics["model_file"] = str(self.model.path)
        if about_parent:
            metrics[PARENT] = about_parent
        held_out = [row for split in rows.values() for row in split]
        trained_on = find_trained_on(held_out, training_rows(self.store, self.model))
        analyses = {}
        for split, texts in transcripts.texts.items():
            records = _records(rows[split], texts, trained_on)
            lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            with (folder / f"{split}.jsonl").open("w", -1, "utf-8", "backslashreplace") as file:
                file.writelines(lines)
            metrics[split] = None
            if rows[split]:
                scores, analyses[split] = self._score(rows[split], texts)
                metrics[split] = {
                    **scores,
                    **({"rows_in_set": len(whole[split])} if limit else {}),
                    "rows_left_out": self._rows_left_out(split),
                    "rows_trained_on": sum(r.fields["audio_id"] in trained_on for r in rows[split]),
                }
        analyses.pop(PARENT_DOMAIN, None)
        write_json(folder / "analysis.json", analyses)
        return metrics

    def _rows_left_out(self, split: str) -> int:
        if self.domain and split == PARENT_DOMAIN:
            return rows_left_out(self.domain, "test")
        return rows_left_out(self.merges[split], split)

    def _transcribe(self, rows: Mapping[str, Sequence[Row]], dev: Sequence[Row]) -> Transcripts:
        seconds = self.config.decoding.batch_seconds
        tasks = max(len([*batches(each, seconds)]) for each in rows.values())
        model = open_model(self.model, self.config, tasks)
        # A model from elsewhere may write the capitals and marks that the references have lost.
        normalise = str if self.model.artifact else Normaliser(self.config.text)
        transcriber = Transcriber(model, self.config.decoding, self.sources, normalise)
        own = {split: rows[split] for split in self.merges}
        transcripts = transcriber.transcribe(own, dev, self.by_character)
        if self.domain:
            model.set_mode(False, self.config.decoding.lookahead_ms)
            what = f"transcribing {PARENT_DOMAIN}"
            texts = greedy_texts(model, rows[PARENT_DOMAIN], what)
            transcripts.texts[PARENT_DOMAIN] = {ASKED: [*map(normalise, texts)]}
        return transcripts

    def _transcribe_with_parent(
        self, rows: Mapping[str, Sequence[Row]], transcripts: Transcripts
    ) -> Metrics | None:
        """Add the parent's texts to the transcripts, and describe it."""
        train = self.model.artifact
        if train is None or "init_from" not in train.content:
            return None
        if self.parent is None:
            return describe_parent(train)
        if self.parent.info.decoder is None:
            return describe_parent(train) | {"not_scored": "it writes no text from audio alone"}
        for split, texts in self.parent.transcribe(rows, self.config).items():
            transcripts.texts[split][PARENT] = texts
        return describe_parent(train) | {"kind": self.parent.kind}

    def _describe_decoding(self, values: SearchValues) -> Metrics:
        settings = self.config.decoding
        described: Metrics = {"strategy": settings.strategy}
        if settings.uses_lm:
            described |= asdict(values)
            if settings.strategy == "riva":
                described |= RIVA_PRUNING
            elif isinstance(settings.beam_size, int):
                del described["beam_size"]
        if self.sources.phrases:
            described["boosted_phrases"] = len(self.sources.phrases)
        if settings.streaming:
            described["streaming"] = True
        return described | describe_lookaheads(self.model, settings)

    def _score(
        self, rows: Sequence[Row], texts: Mapping[str, Sequence[str]]
    ) -> tuple[Metrics, dict[str, Any]]:
        """A set's metrics, and its analysis."""
        scored = {name: _scored(rows, each) for name, each in texts.items()}
        asked = scored.pop(ASKED)
        analysis = analyse(asked, self.by_character)
        scores = {**overall_scores(asked), "by_source": analysis["by_source"]}
        # The parent has no LM, so it is set against greedy decoding.
        greedy = scored.get("greedy", asked)
        for name, other in scored.items():
            scores |= self._beside(name, other, greedy if name == PARENT else asked)
        if plain := self._without_case_or_marks(asked):
            scores["plain"] = overall_scores(plain(asked))
            if PARENT in scored:
                scores["plain"] |= self._beside(PARENT, plain(scored[PARENT]), plain(greedy))
        if phrases := [phrase.text for phrase in self.sources.phrases]:
            scores["boost"], analysis["boost"] = phrase_scores(phrases, asked, self.by_character)
            unboosted = phrase_scores(phrases, scored["unboosted"], self.by_character)
            scores["unboosted"]["boost"] = unboosted[0]
        return scores, analysis

    def _beside(self, name: str, other: Sequence[ScoredRow], own: Sequence[ScoredRow]) -> Metrics:
        before, after = ([row.counts for row in each] for each in (other, own))
        comparison = asdict(compare(before, after, self.by_character))
        return {name: overall_scores(other), f"against_{name}": comparison}

    def _without_case_or_marks(
        self, rows: Sequence[ScoredRow]
    ) -> Callable[[Sequence[ScoredRow]], list[ScoredRow]] | None:
        """What takes them out of rows, if these references have any."""
        plain = plain_normaliser(self.config.text)
        if plain is None or all(plain(row.reference) == row.reference for row in rows):
            return None
        return lambda each: [
            replace(row, reference=plain(row.reference), hypothesis=plain(row.hypothesis))
            for row in each
        ]


def _records(
    rows: Sequence[Row], texts: Mapping[str, Sequence[str]], trained_on: set[str]
) -> Iterator[dict[str, Any]]:
    for index, row in enumerate(rows):
        record = {**row.fields, "audio_filepath": row.audio_filepath}
        for name, each in texts.items():
            record["pred_text" if name == ASKED else f"{name}_text"] = each[index]
        if row.fields["audio_id"] in trained_on:
            record["trained_on"] = True
        yield record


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
