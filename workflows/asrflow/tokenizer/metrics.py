"""What the tokenizer stage measures."""

from msgspec import Struct

from asrflow.base.metrics import StageMetrics


class Change(Struct):
    text: str
    decoded: str


class Fit(Struct):
    """Of a tokenizer to one split."""

    digest: str
    """That of the split which was measured."""
    rows: int
    words: int
    pieces: int
    pieces_per_word: float | None
    pieces_per_second: float | None
    unknown_rate: float | None
    unknown_characters: dict[str, int]
    unalignable_rows: dict[str, int]
    """By subsampling factor."""
    changed_rows: int
    changed_words: int
    lost_characters: dict[str, int]
    changes: list[Change]


class RarePieces(Struct):
    below: int
    count: int
    unused: int
    rarest: dict[str, int]


class TrainFit(Fit):
    rare_pieces: RarePieces
    samples: list[list[str]]


class FromParent(Struct):
    choice: str
    reason: str


class TokenizerMetrics(StageMetrics):
    kind: str
    vocab_size: int
    asked_vocab_size: int | None
    train: TrainFit
    dev: Fit | None
    test: Fit | None
    from_parent: FromParent | None = None

    @property
    def fits(self) -> dict[str, Fit]:
        """Of the splits that have rows."""
        by_split = {"train": self.train, "dev": self.dev, "test": self.test}
        return {split: fit for split, fit in by_split.items() if fit}
