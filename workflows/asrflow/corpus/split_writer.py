"""Writing one merged manifest, and measuring it on the way."""

import hashlib
from array import array
from collections import Counter
from typing import BinaryIO

import numpy as np
from msgspec.structs import asdict

from asrflow.corpus.metrics import HeldOutMetrics, SplitMetrics
from asrflow.corpus.records import Utterance
from asrflow.text.unspelt import UnspeltNumbers


class SplitWriter:
    def __init__(self, file: BinaryIO, unspelt: UnspeltNumbers) -> None:
        self._file, self._unspelt = file, unspelt
        self.rows = self._empty_rows = self._words = self._characters = 0
        self._seconds = self._longest = 0.0
        self._alphabet: set[str] = set()
        self._speakers: set[str | None] = set()
        self._teachers: Counter[str] = Counter()
        self._sentences = array("q")
        self._digest, self._text_digest = hashlib.sha256(), hashlib.sha256()

    def write(self, rows: list[Utterance]) -> None:
        if not rows:
            return
        texts, seconds = [row.text for row in rows], [row.seconds for row in rows]
        text = "\n".join(texts) + "\n"
        self._file.write(b"\n".join([row.record for row in rows]) + b"\n")
        self._digest.update("".join([f"{row.audio_id} {row.text}\n" for row in rows]).encode())
        self._text_digest.update(text.encode())
        self.rows += len(rows)
        self._empty_rows += (empty := texts.count(""))
        self._words += text.count(" ") + len(rows) - empty
        self._characters += len(text) - len(rows)
        self._seconds += sum(seconds)
        self._longest = max(self._longest, *seconds)
        code_points = np.frombuffer(text.encode("utf-32-le"), "<u4")
        alphabet = "".join(map(chr, np.flatnonzero(np.bincount(code_points))))
        self._alphabet.update(alphabet)
        if self._unspelt.may_be_in(alphabet):
            self._unspelt.add(text)
        self._speakers.update([row.speaker for row in rows])
        self._teachers.update([row.teacher for row in rows if row.teacher])
        self._sentences.extend(map(hash, filter(None, texts)))

    def metrics(self) -> SplitMetrics:
        return SplitMetrics(
            rows=self.rows,
            hours=self._seconds / 3600,
            words=self._words,
            empty_rows=self._empty_rows,
            characters=self._characters,
            alphabet="".join(sorted(self._alphabet - {" ", "\n"})),
            longest_seconds=self._longest,
            speakers=len(self._speakers - {None}),
            model_labelled=self._teachers.total(),
            teachers=dict(self._teachers.most_common()),
            digest=self._digest.hexdigest(),
            text_digest=self._text_digest.hexdigest(),
        )

    def compared_with(self, train: "SplitWriter") -> HeldOutMetrics:
        unseen = self._alphabet - train._alphabet - {" ", "\n"} if train.rows else set()
        return HeldOutMetrics(
            **asdict(self.metrics()),
            shared_speakers=len(self._speakers & train._speakers - {None}),
            shared_sentences=int(np.isin(self._sentences, train._sentences).sum()),
            unseen_characters="".join(sorted(unseen)),
        )
