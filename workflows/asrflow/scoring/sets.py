"""A set's scores under one decoding, each tested against those of the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from asrflow.scoring.analysis import ScoredRow, analyse, overall_scores
from asrflow.scoring.bootstrap import compare
from asrflow.scoring.evaluation import SetScores
from asrflow.scoring.phrases import phrase_scores

ASKED, PARENT, TEACHER = "asked", "parent", "teacher"
_OTHER_MODELS = {PARENT, TEACHER}

Rows = Sequence[ScoredRow]


@dataclass(frozen=True)
class SetScorer:
    by_character: bool
    phrases: Sequence[str]
    plain: Callable[[str], str] | None
    """Takes case and punctuation out of a text."""

    def score(
        self, scored: Mapping[str, Rows], trained_on: Sequence[bool], **counts: Any
    ) -> tuple[SetScores, dict[str, Any]]:
        """With its analysis. `scored` has the rows under `ASKED`, and by the fields of the rest."""
        counts["rows_trained_on"] = sum(trained_on)
        if any(trained_on) and not all(trained_on):
            counts["trained_on"] = overall_scores([*compress(scored[ASKED], trained_on)])
            is_new = [not each for each in trained_on]
            scored = {name: [*compress(rows, is_new)] for name, rows in scored.items()}
        asked, plain = scored[ASKED], self.plain
        analysis = analyse(asked, self.by_character)
        scores = self._side_by_side(scored) | counts | {"by_source": analysis["by_source"]}
        if plain and any(plain(row.reference) != row.reference for row in asked):
            plain_rows = {
                name: [
                    replace(row, reference=plain(row.reference), hypothesis=plain(row.hypothesis))
                    for row in rows
                ]
                for name, rows in scored.items()
                if name == ASKED
                or (_OTHER_MODELS & scored.keys() and name in ("greedy", *_OTHER_MODELS))
            }
            scores["plain"] = self._side_by_side(plain_rows)
        if self.phrases and "unboosted" in scored:
            scores["boost"], analysis["boost"] = phrase_scores(
                self.phrases, asked, self.by_character
            )
            unboosted = phrase_scores(self.phrases, scored["unboosted"], self.by_character)
            scores["unboosted"]["boost"] = unboosted[0]
        return SetScores.from_json(scores), analysis

    def _side_by_side(self, scored: Mapping[str, Rows]) -> dict[str, Any]:
        scores = overall_scores(scored[ASKED])
        for name in (name for name in scored if name != ASKED):
            # Another model has no LM, so it is set against greedy decoding.
            own = scored.get("greedy" if name in _OTHER_MODELS else ASKED, scored[ASKED])
            before, after = ([row.counts for row in rows] for rows in (scored[name], own))
            scores[name] = overall_scores(scored[name])
            scores[f"against_{name}"] = compare(before, after, self.by_character)
        return scores
