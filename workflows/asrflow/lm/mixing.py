"""Several n-gram models as one: linear interpolation, with weights that may be fitted on dev."""

from collections.abc import Sequence

import numpy as np

from asrflow.lm.backoff import ROOT, BackoffModel, node_keys, split_keys

# Dev need not resemble a text that the user has a reason to give.
LEAST_SHARE = 0.02
_ROUNDS = 100
# What rounding may leave of a context's probability, once its own n-grams have had theirs.
_LEAST_REST = 1e-9
_NEVER = 1e-99


def fit_shares(models: Sequence[BackoffModel], sentences: Sequence[str]) -> list[float]:
    """Those under which the sentences are likeliest, by expectation-maximisation; else equal."""
    scores = np.stack([model.probabilities(sentences) for model in models], axis=1)
    scores = scores[scores.any(axis=1)]
    shares = np.full(len(models), 1 / len(models))
    for _ in range(_ROUNDS if len(scores) else 0):
        shares *= (scores / (scores @ shares)[:, None]).mean(axis=0)
    least = min(LEAST_SHARE, 0.5 / len(models))
    return (least + (1 - least * len(models)) * shares).round(4).tolist()


def interpolate(models: Sequence[BackoffModel], shares: Sequence[float]) -> BackoffModel:
    """Every n-gram of any model, with the weighted mean of all the models' probabilities."""
    vocabulary = sorted({word for model in models for word in model.vocabulary})
    mixed = BackoffModel(vocabulary)
    words_in_mixed = [mixed.word_ids(model.vocabulary) for model in models]
    words_in_own = [model.word_ids(vocabulary) for model in models]
    nodes_in_mixed = [np.array([ROOT]) for _ in models]
    # For each node of the mixed model, that of its longest suffix in each of the others.
    nodes_in_own = [np.array([ROOT]) for _ in models]
    for order in range(max(len(model.spans) for model in models)):
        own_keys = []
        for model, nodes, words in zip(models, nodes_in_mixed, words_in_mixed, strict=True):
            span = model.spans[order] if order < len(model.spans) else slice(0)
            contexts, last_words = split_keys(model.keys[span])
            own_keys.append(node_keys(nodes[contexts], words[last_words]))
        keys = np.sort(np.concatenate(own_keys))
        keys = keys[np.diff(keys, prepend=-1) != 0]
        contexts, last_words = split_keys(keys)
        probability, first = np.zeros(len(keys)), len(mixed.keys)
        for index, model in enumerate(models):
            own, reached = model.follow(
                nodes_in_own[index][contexts], words_in_own[index][last_words]
            )
            probability += shares[index] / sum(shares) * own
            nodes_in_own[index] = np.concatenate([nodes_in_own[index], reached])
            placed = first + np.searchsorted(keys, own_keys[index])
            nodes_in_mixed[index] = np.concatenate([nodes_in_mixed[index], placed])
        if order:
            # A context's backoff gives what its own n-grams leave to the words that they lack.
            backed_off = mixed.follow(mixed.shorter[contexts], last_words)[0]
            left, lacking = (
                np.maximum(1 - np.bincount(contexts, each, first), _LEAST_REST)
                for each in (probability, backed_off)
            )
            mixed.log_backoff += np.log10(left / lacking)
        mixed.add_order(keys, np.log10(np.maximum(probability, _NEVER)))
    return mixed
