"""From several texts, and perhaps the user's own model, to `tokens.arpa` and `words.arpa`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.lm.arpa import perplexity, read_sizes
from asrflow.lm.backoff import BackoffModel
from asrflow.lm.estimators import ESTIMATORS, estimate_model, write_model
from asrflow.lm.mixing import fit_shares, interpolate

# Beside other texts, one with fewer characters keeps every n-gram.
_PRUNED_FROM = 1_000_000


@dataclass
class Part:
    """What one model of a mixture is made from."""

    name: str
    weight: float | None
    files: dict[str, Path] = field(default_factory=dict)
    """By unit, `tokens` or `words`: a text with a sentence a line, or else an ARPA file."""
    is_model: bool = False
    sentences: int = 0
    characters: int = 0

    def write(
        self, sentences: Iterable[str], spellings: Mapping[str, Callable[[str], str]], folder: Path
    ) -> None:
        folder.mkdir()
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


@dataclass(frozen=True)
class Mixture:
    parts: Sequence[Part]
    estimator: str
    prune: Sequence[int]

    def write(self, arpa: Path, order: int, dev: Sequence[str]) -> dict[str, Any]:
        """Write the model of the unit that `arpa` is named for, and return its metrics."""
        unit = arpa.stem
        parts, shares = [part for part in self.parts if unit in part.files], [1.0]
        if len(parts) > 1:
            models = [self._model(part, unit, order) for part in parts]
            if any(part.weight for part in parts):
                shares = [part.weight or 1.0 for part in parts]
            else:
                shares = fit_shares(models, dev)
            mixed = interpolate(models, shares)
            del models
            write_model(arpa, mixed.vocabulary, mixed.as_orders())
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
        measured = perplexity(arpa, dev)
        return {
            "ngrams": sizes,
            "perplexity": measured and measured.value,
            "unknown_rate": measured and measured.unknown_rate,
            "shares": [
                {"source": part.name, "sentences": part.sentences, "share": share / sum(shares)}
                for part, share in zip(parts, shares, strict=True)
            ],
        }

    def _model(self, part: Part, unit: str, order: int) -> BackoffModel:
        if part.is_model:
            return BackoffModel.read(part.files[unit])
        prune = self.prune if part.characters >= _PRUNED_FROM else [0]
        return estimate_model(self.estimator, part.files[unit], order, prune)
