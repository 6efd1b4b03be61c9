"""What the lm stage measures."""

from msgspec import Struct

from asrflow.base.metrics import StageMetrics
from asrflow.text.unspelt import Unspelt


class Share(Struct):
    source: str
    sentences: int
    share: float


class ArpaMetrics(Struct):
    ngrams: list[int]
    """By order."""
    perplexity: float | None
    unknown_rate: float | None
    shares: list[Share] = []


class Unspellable(Struct):
    count: int
    examples: list[str]


class LmMetrics(StageMetrics, kw_only=True):
    perplexity: float | None
    """That of `tokens`, if there is such a model."""
    estimator: str
    sentences: int
    held_out_lines: int
    unspelt: Unspelt | None = None
    tokens: ArpaMetrics | None = None
    words: ArpaMetrics
    unspellable: Unspellable | None = None
    model_file: str | None = None
