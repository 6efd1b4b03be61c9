"""Batches of rows that wait on disk for the merge's next pass."""

from collections.abc import Iterator
from itertools import compress
from typing import IO

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrflow.corpus.records import Utterance

decode_rows = msgspec.msgpack.Decoder(list[Utterance]).decode
_decode_row = msgspec.msgpack.Decoder(Utterance).decode
_split_rows = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode

Batch = tuple[int, list[Utterance]]
"""Rows, with the number of their source."""


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._batches: list[tuple[int, int, slice]] = []
        self.rows, self._has_conversions = 0, False

    def add(self, source: int, rows: list[Utterance], encoded: bytes | None = None) -> None:
        """`encoded` spares the encoding, where the rows are already at hand in that form."""
        size = self._file.write(encoded or msgspec.msgpack.encode(rows))
        self._batches.append((source, size, slice(self.rows, self.rows + len(rows))))
        self.rows += len(rows)
        self._has_conversions |= any(row.converted for row in rows)

    def __iter__(self) -> Iterator[Batch]:
        return ((source, decode_rows(encoded)) for source, encoded, _ in self._read())

    def to_convert(self) -> Iterator[Utterance]:
        for _, rows in self if self._has_conversions else ():
            yield from (row for row in rows if row.converted)

    def few(self, wanted: NDArray[np.bool_]) -> Iterator[Batch]:
        """The wanted rows, without the cost of decoding the rest."""
        for source, encoded, places in self._read():
            chosen = compress(_split_rows(encoded), wanted[places].tolist())
            yield source, list(map(_decode_row, chosen))

    def all_but(self, unwanted: NDArray[np.bool_]) -> Iterator[Batch]:
        for source, encoded, places in self._read():
            yield source, list(compress(decode_rows(encoded), (~unwanted[places]).tolist()))

    def _read(self) -> Iterator[tuple[int, bytes, slice]]:
        self._file.seek(0)
        return ((source, self._file.read(size), places) for source, size, places in self._batches)
