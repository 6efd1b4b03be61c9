"""The evaluate stage's work: transcribe dev and test, and write the scores."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from asrflow.acoustic.decoding.batching import batches, bounded_part
from asrflow.acoustic.decoding.transcripts import Transcriber, Transcripts, greedy_texts
from asrflow.acoustic.logs import library_logs_to
from asrflow.acoustic.settings import RIVA_PRUNING, SearchValues
from asrflow.base.files import write_json
from asrflow.base.results import ShareDone
from asrflow.corpus.leaks import find_trained_on
from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.io.rows import Row, merged_manifest, read_rows
from asrflow.pipeline.decoding.models import open_model
from asrflow.pipeline.decoding.other_model import other_models_texts
from asrflow.pipeline.decoding.searches import SearchSources, describe_lookaheads
from asrflow.pipeline.held_out import HELD_OUT, own_texts, rows_left_out
from asrflow.pipeline.parents.parent import training_rows
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.evaluate.parent import describe_parent
from asrflow.pipeline.stages.evaluate.teacher import cost_of
from asrflow.scoring.analysis import ScoredRow
from asrflow.scoring.evaluation import Decoding, EvaluationMetrics
from asrflow.scoring.sets import ASKED, PARENT, TEACHER, SetScorer
from asrflow.scoring.writing import Rewriter
from asrflow.store.artifact import Artifact
from asrflow.text.normalise import plain_normaliser
from asrflow.text.scripts import is_unspaced


@dataclass(frozen=True)
class Evaluation:
    run: Run
    sets: Mapping[str, tuple[Artifact, str]]
    """For dev, test and any set of the parent's domain: a merge, and the split of it."""
    sources: SearchSources
    parent_file: Path | None
    teacher: TrainedModel | None
    for_export: bool
    key: str

    @property
    def _kept_texts(self) -> Path:
        """What the tasks of a Slurm array have transcribed."""
        return self.run.results_dir / "evaluate" / self.key

    def build(self, folder: Path) -> EvaluationMetrics:
        config, model = self.run.config, self.run.model
        whole = {
            name: list(read_rows(merged_manifest(merge.path, split)))
            for name, (merge, split) in self.sets.items()
        }
        limit = config.decoding.max_seconds
        rows = {name: bounded_part(each, limit) for name, each in whole.items()}
        alphabet = "".join(MergeMetrics.of(self.sets[s][0]).splits[s].alphabet for s in HELD_OUT)
        by_character = is_unspaced(config.text.language, alphabet)
        held_out = [row for each in whole.values() for row in each]
        trained_on = find_trained_on(held_out, training_rows(self.run.store, model))
        dev = [row for row in whole["dev"] if row.fields["audio_id"] not in trained_on]
        with library_logs_to(folder / "evaluate.log"):
            transcripts, precision = self._transcribe(rows, dev or whole["dev"], by_character)
            parent = describe_parent(model.artifact, self.parent_file)
            for role, other in self._other_models().items():
                for name, texts in self._texts_of(role, other, rows).items():
                    transcripts.texts[name][role] = texts
            student = teacher = None
            if self.teacher and held_out:
                student, teacher = (cost_of(each, held_out) for each in (model, self.teacher))
        if transcripts.tuning:
            write_json(folder / "tuning.json", transcripts.tuning)
        phrases = [phrase.text for phrase in self.sources.phrases]
        scorer = SetScorer(by_character, phrases, plain_normaliser(config.text))
        scores, analyses = {}, {}
        for name, variants in transcripts.texts.items():
            records = _records(rows[name], variants, trained_on)
            lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            with (folder / f"{name}.jsonl").open("w", -1, "utf-8", "backslashreplace") as file:
                file.writelines(lines)
            if rows[name]:
                scores[name], analyses[name] = scorer.score(
                    {how: [*map(_scored, rows[name], texts)] for how, texts in variants.items()},
                    rows_in_set=len(whole[name]) if limit else None,
                    rows_left_out=rows_left_out(*self.sets[name]),
                    trained_on=[row.fields["audio_id"] in trained_on for row in rows[name]],
                )
        analyses.pop(PARENT_DOMAIN, None)
        write_json(folder / "analysis.json", analyses)
        shutil.rmtree(self._kept_texts, ignore_errors=True)
        return EvaluationMetrics(
            primary_metric="cer" if by_character else "wer",
            decoding=self._describe_decoding(transcripts.values, precision),
            dev=scores.get("dev"),
            test=scores.get("test"),
            parent_domain=scores.get(PARENT_DOMAIN),
            parent=parent,
            student=student,
            teacher=teacher,
            model_file=None if model.artifact else str(model.path),
            made_for_export=self.for_export,
        )

    def _transcribe(
        self, rows: Mapping[str, Sequence[Row]], dev: Sequence[Row], by_character: bool
    ) -> tuple[Transcripts, str]:
        """With the precision that the model ran in."""
        config, settings = self.run.config, self.sources.settings
        tasks = max(len([*batches(each, settings.batch_seconds)]) for each in rows.values())
        model = open_model(self.run.model, config, tasks)
        rewrite = self._rewriter(has_learnt=bool(self.run.model.artifact))
        kept = self._kept_texts if config.slurm.array else None
        transcriber = Transcriber(model, settings, self.sources.load(model), rewrite, kept)
        asked = {split: rows[split] for split in HELD_OUT}, dev, by_character, self.sources.phrases
        if self.run.share:
            own = transcriber.transcribe_share(*asked, self.run.share)
            for role, other in self._other_models().items():
                self._texts_of(role, other, {"share": own})
            raise ShareDone
        transcripts = transcriber.transcribe(*asked)
        if PARENT_DOMAIN in rows:
            model.set_mode(False, settings.lookahead_ms)
            texts = greedy_texts(model, rows[PARENT_DOMAIN], f"transcribing {PARENT_DOMAIN}")
            transcripts.texts[PARENT_DOMAIN] = {ASKED: rewrite(rows[PARENT_DOMAIN], texts)}
        return transcripts, model.precision

    def _other_models(self) -> dict[str, TrainedModel]:
        """Those that are scored beside the run's own, by their roles."""
        train, models = self.run.model.artifact, {}
        parent = describe_parent(train, self.parent_file)
        if train and self.parent_file and parent and not parent.not_scored:
            models[PARENT] = TrainedModel(self.parent_file, train.content["init_from"])
        return models | ({TEACHER: self.teacher} if self.teacher else {})

    def _texts_of(
        self, role: str, model: TrainedModel, rows: Mapping[str, Sequence[Row]]
    ) -> dict[str, list[str]]:
        every = [*chain(*rows.values())]
        found = other_models_texts(self.run, model, every, f"transcribing with the {role}")
        texts = iter(self._rewriter(has_learnt=False)(every, found))
        return {name: [*islice(texts, len(each))] for name, each in rows.items()}

    def _rewriter(self, has_learnt: bool) -> Rewriter:
        texts = own_texts(merge for merge, _ in self.sets.values())
        return Rewriter(self.run.config.text, has_learnt, texts)

    def _describe_decoding(self, values: SearchValues, precision: str) -> Decoding:
        settings = self.run.config.decoding
        described = describe_lookaheads(self.run.model, settings)
        if settings.uses_lm:
            described |= asdict(values)
            if settings.strategy == "riva":
                described |= RIVA_PRUNING
            elif isinstance(settings.beam_size, int):
                del described["beam_size"]
        is_auto = any(phrase.is_auto for phrase in self.sources.phrases)
        described["boost_weight"] = values.boost_weight if is_auto else None
        described |= {"strategy": settings.strategy, "streaming": settings.streaming}
        described["precision"] = precision
        return msgspec.convert(described | {"boosted_phrases": len(self.sources.phrases)}, Decoding)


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


def _scored(row: Row, text: str) -> ScoredRow:
    offset = row.fields.get("original_offset", row.offset)
    file = row.fields.get("original_filepath", row.audio_filepath)
    speaker = None if (given := row.fields.get("speaker")) is None else str(given)
    name = f"{file} at {offset:g} s" if offset else file
    return ScoredRow(name, row.text, text, row.fields.get("source"), speaker, row.duration)
