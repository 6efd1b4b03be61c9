"""`parent_domain.train`: rows that fill a share of each epoch, however many there are."""

from dataclasses import replace

from msgspec import structs

from asrflow.base.errors import UserError
from asrflow.config.recipe import CorpusFacts
from asrflow.config.schema import Config
from asrflow.corpus.metrics import MergeMetrics, SourceMetrics
from asrflow.corpus.settings import is_of_parent_domain
from asrflow.store.artifact import Artifact


def refuse_domain_without_parent(config: Config) -> None:
    domain = config.parent_domain
    if (domain.train or domain.test) and not config.init_from:
        raise UserError(
            f"parent_domain.{'train' if domain.train else 'test'} is for fine-tuning, and this "
            "run has no parent. Give init_from=, or put these sources under corpus."
        )


def training_mix(merge: Artifact, share: float) -> tuple[CorpusFacts, list[SourceMetrics]]:
    """The facts that `auto` goes by, which are the corpus's own, and the weighted sources."""
    metrics = MergeMetrics.of(merge)
    train, sources = metrics.train, metrics.sources_of("train")
    mixed = [source for source in sources if is_of_parent_domain(source.name)]
    if not mixed:
        return CorpusFacts.of(train, sources), sources
    own = [source for source in sources if source not in mixed]
    hours, rows = train.hours - sum(s.hours for s in mixed), train.rows - sum(s.rows for s in mixed)
    served = sum(source.hours * (source.weight or 1) for source in mixed)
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
    weighted = [structs.replace(s, weight=float(f"{scale * (s.weight or 1):.3g}")) for s in mixed]
    return facts, [*own, *weighted]
