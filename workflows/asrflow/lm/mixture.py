"""The texts and models that an LM is made of, and the ARPA file of their mixture."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.lm.arpa import perplexity, read_sizes
from asrflow.lm.backoff import BackoffModel
from asrflow.lm.estimators import ESTIMATORS, estimate_model
from asrflow.lm.grouping import Groups, group_files
from asrflow.lm.kneser_ney import Floats
from asrflow.lm.metrics import ArpaMetrics, Share
from asrflow.lm.mixing import fit_shares, fitted_perplexity, interpolate

TRAINING_TEXT = "the training text"
# Beside other texts, one with fewer characters keeps every n-gram.
_PRUNED_FROM = 1_000_000

Spellings = Mapping[str, Callable[[str], str]]
"""By unit, `tokens` or `words`: how a sentence is written for that model."""


@dataclass(eq=False)
class Part:
    """What one model of a mixture is made from."""

    name: str
    weight: float | None
    files: dict[str, Path] = field(default_factory=dict)
    """By unit: a text with a sentence a line, or else an ARPA file."""
    is_model: bool = False
    sentences: int = 0
    characters: int = 0
    pieces: int = 1
    """Files. Beside any weight, each that has none counts 1."""

    def write(self, sentences: Iterable[str], spellings: Spellings, folder: Path) -> None:
        folder = Path(tempfile.mkdtemp(dir=folder))
        self.files = {unit: folder / f"{unit}.txt" for unit in spellings}
        with ExitStack() as stack:
            writers = [
                (stack.enter_context(self.files[unit].open("w", encoding="utf-8")).write, spell)
                for unit, spell in spellings.items()
            ]
            for sentence in sentences:
                self.sentences += 1
                self.characters += len(sentence)
                for write, spell in writers:
                    write(spell(sentence) + "\n")

    @classmethod
    def pooled(cls, parts: Sequence["Part"], name: str | None = None) -> "Part":
        if len(parts) == 1 and not name:
            return parts[0]
        whole = cls(name or f"{parts[0].name} and {len(parts) - 1:,} more", None)
        whole.sentences = sum(part.sentences for part in parts)
        whole.characters = sum(part.characters for part in parts)
        whole.pieces = len(parts)
        folder = Path(tempfile.mkdtemp(dir=parts[0].files["words"].parent))
        for unit, first in parts[0].files.items():
            whole.files[unit] = folder / first.name
            with whole.files[unit].open("wb") as target:
                for part in parts:
                    with part.files[unit].open("rb") as source:
                        shutil.copyfileobj(source, target)
        return whole


@dataclass(frozen=True)
class Mixture:
    parts: Sequence[Part]
    estimator: str
    prune: Sequence[int]

    def write(self, arpa: Path, order: int, dev: Sequence[str]) -> ArpaMetrics:
        """Write the model of the unit that `arpa` is named for, and return its metrics."""
        unit = arpa.stem
        parts, shares = [part for part in self.parts if unit in part.files], [1.0]
        if len(parts) > 1:
            models = [self._model(part, unit, order) for part in parts]
            if any(part.weight for part in parts):
                shares = [part.weight or part.pieces for part in parts]
            else:
                shares = fit_shares([model.probabilities(dev) for model in models])
            mixed = interpolate(models, shares)
            del models
            mixed.write(arpa)
        elif parts[0].is_model:
            parts[0].files[unit].rename(arpa)
        else:
            ESTIMATORS[self.estimator](parts[0].files[unit], arpa, order, self.prune)
        sizes = read_sizes(arpa)
        if not parts[0].is_model and (len(sizes) < 2 or 0 in sizes):
            raise UserError(
                f"lm.prune={list(self.prune)} leaves {arpa.name} nothing but unigrams. "
                "Lower it, or give more text with lm.text=."
            )
        sources = [
            Share(part.name, part.sentences, share / sum(shares))
            for part, share in zip(parts, shares, strict=True)
        ]
        return ArpaMetrics(sizes, *perplexity(arpa, dev), sources)

    def regrouped(self, order: int, dev: Sequence[str]) -> "Mixture":
        """With the files that have no weight, and are parts of one text, pooled."""
        loose = [p for p in self.parts if not (p.weight or p.is_model or p.name == TRAINING_TEXT)]
        if len(loose) < 2:
            return self
        fixed = [part for part in self.parts if part not in loose]

        @cache
        def pooled(group: tuple[int, ...]) -> Part:
            return Part.pooled([loose[index] for index in group])

        @cache
        def of_dev(part: Part) -> Floats:
            return self._model(part, "words", order).probabilities(dev)

        def dev_perplexity(groups: Groups) -> float:
            return fitted_perplexity([*map(of_dev, [*fixed, *map(pooled, groups)])]) if dev else 1

        groups = group_files([part.files["words"] for part in loose], dev_perplexity)
        in_place_of = {loose[group[0]]: pooled(group) for group in groups} | {p: p for p in fixed}
        return replace(self, parts=[in_place_of[p] for p in self.parts if p in in_place_of])

    def _model(self, part: Part, unit: str, order: int) -> BackoffModel:
        if part.is_model:
            return BackoffModel.read(part.files[unit])
        prune = self.prune if part.characters >= _PRUNED_FROM else [0]
        return estimate_model(self.estimator, part.files[unit], order, prune)
