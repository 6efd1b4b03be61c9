"""A backoff n-gram model in flat arrays, which scores many words at once."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from asrflow.base.errors import UserError
from asrflow.lm.arpa import Entry, numbers_of, read_entries, read_unigrams, write_model
from asrflow.lm.kneser_ney import Floats, SmoothedNgrams

Nodes = NDArray[np.int64]

ROOT = 0


class BackoffModel:
    """A tree with a node for each n-gram. Its key is its context's node and its last word."""

    def __init__(self, vocabulary: Sequence[bytes]) -> None:
        self.vocabulary = vocabulary
        self.ids = {word: index for index, word in enumerate(vocabulary)}
        self.keys: Nodes = np.array([-1])
        self.log_probability, self.log_backoff = np.zeros(1), np.zeros(1)
        self.shorter: Nodes = np.array([ROOT])
        """The node of each n-gram's longest proper suffix."""
        self._ends = [1]

    @classmethod
    def of(cls, vocabulary: Sequence[bytes], orders: Sequence[SmoothedNgrams]) -> Self:
        model, nodes = cls(vocabulary), np.array([ROOT])
        for order in orders:
            kept = order.kept
            backoff = 0.0 if order.log_backoff is None else order.log_backoff[kept]
            keys = node_keys(nodes[order.context[kept]], order.word[kept])
            nodes = np.full(len(kept), -1)
            nodes[kept] = model.add_order(keys, order.log_probability[kept], backoff)
        return model

    @classmethod
    def read(cls, arpa: Path) -> Self:
        model = cls([word.encode() for word in read_unigrams(arpa)])
        for order, batches in groupby(read_entries(arpa), key=itemgetter(0)):
            if parts := [model._nodes_of(entries, order) for _, entries in batches if entries]:
                model.add_order(*map(np.concatenate, zip(*parts, strict=True)))
        return model

    def _nodes_of(self, entries: list[Entry], order: int) -> tuple[Nodes, Floats, Floats]:
        words = self.word_ids(" ".join([entry[1] for entry in entries]).encode().split(b" "))
        words, nodes = words.reshape(-1, order), np.full(len(entries), ROOT)
        is_whole = (words >= 0).all(axis=1)
        for column in words.T[:-1]:
            nodes, found = self._find(node_keys(nodes, column))
            is_whole &= found
        if not is_whole.all():
            raise UserError(
                f"the ARPA file has {entries[int(is_whole.argmin())][1]!r} without its "
                "words or its context, and KenLM cannot read it. Write it again."
            )
        return node_keys(nodes, words[:, -1]), *numbers_of(entries)

    def word_ids(self, words: Iterable[bytes]) -> Nodes:
        """-1 for a word that the model lacks."""
        return np.array([self.ids.get(word, -1) for word in words], np.int64)

    @property
    def spans(self) -> list[slice]:
        """The nodes of each order."""
        return [slice(*ends) for ends in pairwise(self._ends)]

    def add_order(
        self,
        keys: Nodes,
        log_probability: NDArray[np.floating],
        log_backoff: NDArray[np.floating] | float = 0.0,
    ) -> Nodes:
        """Append the n-grams of the next order, and return their nodes."""
        order, first = np.argsort(keys, kind="stable"), len(self.keys)
        contexts, words = split_keys(keys[order])
        shorter = self.follow(self.shorter[contexts], words)[1] if first > 1 else contexts
        backoff = np.broadcast_to(log_backoff, keys.shape)
        self.keys = np.concatenate([self.keys, keys[order]])
        self.log_probability = np.concatenate([self.log_probability, log_probability[order]])
        self.log_backoff = np.concatenate([self.log_backoff, backoff[order]])
        self.shorter = np.concatenate([self.shorter, shorter])
        self._ends.append(len(self.keys))
        nodes = np.empty_like(order)
        nodes[order] = np.arange(first, len(self.keys))
        return nodes

    def follow(self, contexts: Nodes, words: Nodes) -> tuple[Floats, Nodes]:
        """Each word's probability after its context, 0 if unknown, and the node it leads to."""
        log_probability, nodes = np.where(words < 0, -np.inf, 0.0), np.full(len(words), ROOT)
        waiting = np.flatnonzero(words >= 0)
        contexts = contexts[waiting]
        while len(waiting):
            places, found = self._find(node_keys(contexts, words[waiting]))
            nodes[waiting[found]] = places[found]
            log_probability[waiting] += np.where(
                found, self.log_probability[places], self.log_backoff[contexts]
            )
            waiting, contexts = waiting[~found], self.shorter[contexts[~found]]
        return 10**log_probability, nodes

    def probabilities(self, sentences: Sequence[str]) -> Floats:
        """Of each word and each sentence's end, after the words before it."""
        text = b"".join(b"<s> %b </s> " % sentence.encode() for sentence in sentences).split()
        words, is_start = self.word_ids(text), np.array([word == b"<s>" for word in text], bool)
        nodes = np.full(len(words), ROOT)
        # Each round sees one word further back.
        for _ in self.spans:
            found, nodes = self.follow(np.where(is_start, ROOT, np.roll(nodes, 1)), words)
        return found[~is_start]

    def write(self, arpa: Path) -> None:
        orders, first_context = [], ROOT
        for span in self.spans:
            contexts, words = split_keys(self.keys[span])
            orders.append(
                SmoothedNgrams(
                    (contexts - first_context).astype(np.int32),
                    words.astype(np.int32),
                    np.ones(len(words), bool),
                    self.log_probability[span].astype(np.float32),
                    self.log_backoff[span].astype(np.float32),
                )
            )
            first_context = span.start
        orders[-1].log_backoff = None
        write_model(arpa, self.vocabulary, orders)

    def _find(self, keys: Nodes) -> tuple[Nodes, NDArray[np.bool_]]:
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return places, self.keys[places] == keys


def node_keys(contexts: Nodes, words: NDArray[np.integer]) -> Nodes:
    return contexts << 32 | words


def split_keys(keys: Nodes) -> tuple[Nodes, Nodes]:
    return keys >> 32, keys & 0xFFFFFFFF
