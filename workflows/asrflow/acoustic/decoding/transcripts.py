"""Dev and test under the decoding that was asked for, and under those that it is set beside."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from asrflow.acoustic.decoding.batching import batches, in_groups, seconds_of
from asrflow.acoustic.decoding.recogniser import Recogniser, audio_progress
from asrflow.acoustic.decoding.search import GREEDY, Searches
from asrflow.acoustic.decoding.tuning import Tuning, badness
from asrflow.acoustic.settings import DecodingSettings, SearchValues
from asrflow.base.files import digest_json
from asrflow.base.results import KeptResults, Share
from asrflow.io.lookaheads import choose_lookahead
from asrflow.io.rows import Row
from asrflow.scoring.errors import count_errors
from asrflow.scoring.evaluation import lookahead_name
from asrflow.scoring.sets import ASKED
from asrflow.scoring.writing import Rewriter
from asrflow.text.boost import Phrase, untuned_weight

_TASK_BATCHES = 10


class _Variant(NamedTuple):
    values: SearchValues | None
    """None for greedy decoding."""
    streaming: bool = False
    lookahead_ms: int | None = None
    """None for the chosen one."""


@dataclass(frozen=True)
class Transcripts:
    values: SearchValues
    tuning: list[dict[str, Any]]
    """Each candidate's errors on dev."""
    texts: dict[str, dict[str, list[str]]]
    """By split, and then under `ASKED` or as `greedy`, `offline`, `unboosted` or a lookahead."""


class Transcriber:
    """It decodes no row twice in the same way."""

    def __init__(
        self,
        model: Recogniser,
        settings: DecodingSettings,
        searches: Searches,
        rewrite: Rewriter,
        folder: Path | None = None,
    ) -> None:
        """In `folder` it keeps the texts for other processes of the same evaluation."""
        self._settings, self._rewrite = settings, rewrite
        self._model, self._searches = model, searches
        self._kept = KeptResults[str](folder, str)

    def transcribe(
        self,
        rows: Mapping[str, Sequence[Row]],
        dev: Sequence[Row],
        by_character: bool,
        phrases: Sequence[Phrase],
    ) -> Transcripts:
        values, tuning = self._tuned(dev, by_character, phrases)
        variants, texts = self._variants(values), {}
        for split, part in rows.items():
            found = self._decode(part, [*variants.values()], f"transcribing {split}")
            texts[split] = dict(zip(variants, found, strict=True))
        return Transcripts(values, tuning.table(), texts)

    def transcribe_share(
        self,
        rows: Mapping[str, Sequence[Row]],
        dev: Sequence[Row],
        by_character: bool,
        phrases: Sequence[Phrase],
        share: Share,
    ) -> list[Row]:
        """Returns the share's rows. They are whole batches of those that `transcribe` makes."""
        variants = self._variants(self._tuned(dev, by_character, phrases)[0])
        size, tasks = self._settings.batch_seconds, []
        for part in rows.values():
            batched = ([part[n] for n in batch] for batch in batches(part, size))
            tasks += [
                [*chain(*each)] for each in in_groups(batched, seconds_of, _TASK_BATCHES * size)
            ]
        own, done = share.of(tasks, seconds_of), 0.0
        for task in own:
            self._decode(task, [*variants.values()], "transcribing")
            share.report(done := done + seconds_of(task), seconds_of(chain(*own)))
        return [*chain(*own)]

    def _tuned(
        self, dev: Sequence[Row], by_character: bool, phrases: Sequence[Phrase]
    ) -> tuple[SearchValues, Tuning]:
        """`dev` is the whole set. The weights are chosen on it offline, and before any boosting."""
        values = self._settings.weight_grid[0]
        tuning = Tuning(self._settings, self._try_on_dev, by_character)
        if self._settings.is_tuned:
            # Riva's decoder is scored as it is shipped, even where it does harm.
            is_riva = self._settings.strategy == "riva"
            no_lm = None if is_riva else replace(values, lm_weight=0.0, insertion_bonus=0.0)
            values = tuning.choose(dev, no_lm)
            is_whole = self._settings.max_seconds is None
            if no_lm and is_whole and not self._betters(dev, values, no_lm, by_character):
                values = no_lm
        if dev and any(phrase.is_auto for phrase in phrases):
            values = tuning.boost(dev, values)
        elif phrases:
            values = replace(values, boost_weight=untuned_weight(phrases))
        return values, tuning

    def _variants(self, values: SearchValues) -> dict[str, _Variant]:
        is_searched = self._searches is not GREEDY
        asked = _Variant(values if is_searched else None, self._settings.streaming)
        variants = {ASKED: asked}
        if is_searched or asked.streaming:
            variants["greedy"] = _Variant(None)
        if asked.streaming:
            variants["offline"] = asked._replace(streaming=False)
            lookaheads = self._model.lookaheads
            chosen = choose_lookahead(lookaheads, self._settings.lookahead_ms)
            for other in (each.ms for each in lookaheads if each != chosen):
                variants[lookahead_name(other)] = asked._replace(lookahead_ms=other)
        if values.boost_weight is not None:
            variants["unboosted"] = asked._replace(values=replace(values, boost_weight=None))
        return variants

    def _try_on_dev(
        self, rows: Sequence[Row], candidates: Sequence[SearchValues]
    ) -> list[list[str]]:
        what = f"beam {candidates[0].beam_size}" if len(candidates) == 1 else "LM weights"
        if (weight := candidates[0].boost_weight) is not None:
            what = f"a boost of {weight:g}"
        return self._decode(rows, [*map(_Variant, candidates)], f"trying {what} on dev", keep=True)

    def _betters(
        self, dev: Sequence[Row], values: SearchValues, other: SearchValues, by_character: bool
    ) -> bool:
        """The weights may have been chosen on a part of dev."""
        variants = [_Variant(values), _Variant(other), _Variant(None)]
        first, second, _ = (
            badness(count_errors([row.text for row in dev], texts), by_character)
            for texts in self._decode(dev, variants, "transcribing dev")
        )
        return first < second

    def _decode(
        self, rows: Sequence[Row], variants: Sequence[_Variant], what: str, keep: bool = False
    ) -> list[list[str]]:
        # Those that lack the same rows, and share the model's output, are decoded together.
        lacking: dict[tuple[bool, int | None, tuple[int, ...]], list[_Variant]] = defaultdict(list)
        for variant in dict.fromkeys(variants):
            keys = enumerate(_keys(variant, rows))
            if places := tuple(n for n, key in keys if key not in self._kept.known):
                lacking[variant.streaming, variant.lookahead_ms, places].append(variant)
        for (streaming, lookahead, places), group in lacking.items():
            chosen = self._settings.lookahead_ms
            self._model.set_mode(streaming, chosen if lookahead is None else lookahead)
            new = [rows[place] for place in places]
            searches = [self._searches.choose(v.values) if v.values else GREEDY for v in group]
            description = f"{what}, streaming" if streaming else what
            with audio_progress(description, sum(row.duration for row in new)) as advance:
                found = self._model.transcribe_rows(new, advance, searches, keep)
            written = chain.from_iterable(self._rewrite(new, texts) for texts in found)
            of_all = chain.from_iterable(_keys(variant, new) for variant in group)
            self._kept.add(dict(zip(of_all, written, strict=True)))
        return [[self._kept.known[key] for key in _keys(variant, rows)] for variant in variants]


def _keys(variant: _Variant, rows: Iterable[Row]) -> list[str]:
    """How a row's text is written follows its source and its reference."""
    how = digest_json(repr(variant))[:16]
    return [f"{how} {row.fields['audio_id']} {row.fields.get('source')} {row.text}" for row in rows]


def greedy_texts(model: Recogniser, rows: Sequence[Row], what: str) -> list[str]:
    """With no LM, so that two models are compared and nothing else."""
    with audio_progress(what, sum(row.duration for row in rows)) as advance:
        return model.transcribe_rows(rows, advance)[0]
