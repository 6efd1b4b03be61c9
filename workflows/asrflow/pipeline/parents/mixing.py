"""`parent_domain.train`: rows that fill a share of each epoch, however many there are."""

from dataclasses import replace
from typing import Any

from asrflow.base.errors import UserError
from asrflow.config.recipe import CorpusFacts
from asrflow.config.schema import Config
from asrflow.corpus.settings import is_of_parent_domain
from asrflow.store.artifact import Artifact


def refuse_domain_without_parent(config: Config) -> None:
    domain = config.parent_domain
    if (domain.train or domain.test) and not config.init_from:
        raise UserError(
            f"parent_domain.{'train' if domain.train else 'test'} is for fine-tuning, and this "
            "run has no parent. Give init_from=, or put these sources under corpus."
        )


def training_mix(merge: Artifact, share: float) -> tuple[CorpusFacts, list[dict[str, Any]]]:
    """The facts that `auto` goes by, which are the corpus's own, and the weighted sources."""
    train = merge.metrics["train"]
    sources = [source for source in merge.metrics["sources"] if source["split"] == "train"]
    mixed = [source for source in sources if is_of_parent_domain(source["name"])]
    if not mixed:
        return CorpusFacts.of(train, sources), sources
    own = [source for source in sources if source not in mixed]
    hours, rows = (train[what] - sum(s[what] for s in mixed) for what in ("hours", "rows"))
    served = sum(source["hours"] * (source["weight"] or 1) for source in mixed)
    if not rows or not served:
        raise UserError(
            f"no rows of {'parent_domain.train' if rows else 'corpus.train'} are left to train on. "
            f"{merge.path / 'rejected.jsonl'} says why."
        )
    facts = CorpusFacts.of(train, own)
    characters = round(facts.characters * hours / facts.hours)
    whole = facts.mean_weight / (1 - share)
    facts = replace(facts, hours=hours, rows=rows, characters=characters, mean_weight=whole)
    scale = share * whole * hours / served
    weighted = [s | {"weight": float(f"{scale * (s['weight'] or 1):.3g}")} for s in mixed]
    return facts, [*own, *weighted]
