"""Which files are parts of one text. A model of each part would know far less than one of all."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from asrflow.lm.kneser_ney import Floats

Groups = list[tuple[int, ...]]
"""The places of each text's files."""

# Texts are told apart by their commonest words, which follow the style more than the topic.
_WORDS = 1000
_PRIOR_WORDS = 200
# What pooling costs a file, in nats a word. Two novels are about 0.1 apart, and so are some
# texts that are better mixed; books and voice commands are over 1 apart.
_UNLIKE, _PERHAPS_UNLIKE = 0.3, 0.1
# Dev overrules that measure where its perplexity falls to these shares.
_GAIN_TO_POOL, _GAIN_TO_SPLIT = 0.98, 0.9
_DOMINANT_SHARE = 0.9


def group_files(files: Sequence[Path], dev_perplexity: Callable[[Groups], float]) -> Groups:
    """`files` hold normalised words. `dev_perplexity` is that of the groups' mixture."""
    counts = _common_word_counts(files)
    groups, finer = _cluster(counts, _UNLIKE), _cluster(counts, _PERHAPS_UNLIKE)
    rivals = [(finer, _GAIN_TO_SPLIT)] if finer != groups else []
    # A small text would be lost in a large one, and dev need not show what it is for.
    if max(counts[list(group)].sum() for group in groups) < _DOMINANT_SHARE * counts.sum():
        rivals.append(([tuple(range(len(files)))], _GAIN_TO_POOL))
    if not rivals:
        return groups
    return min([(groups, 1.0), *rivals], key=lambda rival: dev_perplexity(rival[0]) / rival[1])[0]


def _common_word_counts(files: Sequence[Path]) -> Floats:
    """A row for each file. The last column is for all other words."""
    by_file: list[Counter[bytes]] = [Counter() for _ in files]
    total: Counter[bytes] = Counter()
    for path, counts in zip(files, by_file, strict=True):
        with path.open("rb") as file:
            while lines := file.readlines(2**20):
                counts.update(b"".join(lines).split())
        total.update(counts)
    common = [word for word, _ in total.most_common(_WORDS)]
    rows = [[counts.pop(word, 0) for word in common] + [counts.total()] for counts in by_file]
    return np.array(rows, float)


def _cluster(counts: Floats, most_cost: float) -> Groups:
    """From the largest down, a file joins the group that it costs least to pool it with."""
    from scipy.special import gammaln

    prior = _PRIOR_WORDS * (counts.sum(axis=0) + 0.5) / counts.sum()

    def evidence(rows: Floats) -> Floats:
        """The Dirichlet-multinomial likelihood, by which a short file is not unlike by chance."""
        of_words = (gammaln(rows + prior) - gammaln(prior)).sum(axis=-1)
        return of_words - gammaln(rows.sum(axis=-1) + prior.sum()) + gammaln(prior.sum())

    members: list[list[int]] = []
    sums = counts[:0]
    for index in np.argsort(-counts.sum(axis=1), kind="stable").tolist():
        own = counts[index]
        costs = evidence(sums) + evidence(own) - evidence(sums + own)
        if members and costs.min() <= most_cost * own.sum():
            members[costs.argmin()].append(index)
            sums[costs.argmin()] += own
        else:
            members.append([index])
            sums = np.vstack([sums, own])
    return sorted(tuple(sorted(group)) for group in members)
