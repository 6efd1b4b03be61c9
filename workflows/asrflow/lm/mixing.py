"""Several n-gram models as one: linear interpolation, with weights that may be fitted on dev."""

from collections.abc import Sequence

import numpy as np

from asrflow.lm.backoff import ROOT, BackoffModel, Nodes, node_keys, split_keys
from asrflow.lm.kneser_ney import Floats

# Dev need not resemble a text that the user has a reason to give.
LEAST_SHARE = 0.02
_ROUNDS = 100
# What rounding may leave of a context's probability, once its own n-grams have had theirs.
_LEAST_REST = 1e-9
_NEVER = 1e-99


def fit_shares(probabilities: Sequence[Floats]) -> list[float]:
    """Those under which a text is likeliest, by expectation-maximisation; else equal.

    It takes each model's probabilities of that text.
    """
    scores, count = np.stack(probabilities, axis=1), len(probabilities)
    scores = scores[scores.any(axis=1)]
    shares = np.full(count, 1 / count)
    for _ in range(_ROUNDS if len(scores) else 0):
        shares *= (scores / (scores @ shares)[:, None]).mean(axis=0)
    least = min(LEAST_SHARE, 0.5 / count)
    return (least + (1 - least * count) * shares).round(4).tolist()


def fitted_perplexity(probabilities: Sequence[Floats]) -> float:
    """Of the words that any model knows; 1 for no text."""
    mixed = np.stack(probabilities, axis=1) @ fit_shares(probabilities)
    return float(np.exp(-np.log(mixed[mixed > 0]).mean())) if mixed.any() else 1.0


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
        _add_normalised(mixed, keys, probability)
    return mixed


def merge_words(model: BackoffModel, spellings: Sequence[bytes]) -> BackoffModel:
    """With a new spelling for each word. N-grams that become one add up, by how likely each is."""
    merged = BackoffModel(sorted(set(spellings)))
    words = merged.word_ids(spellings)
    # For each of the model's nodes: that in the merged model, and the probability of all its words.
    nodes, joint = np.array([ROOT]), np.ones(1)
    for span in model.spans:
        contexts, last_words = split_keys(model.keys[span])
        own = joint[contexts] * np.maximum(10 ** model.log_probability[span], _NEVER)
        keys, places = np.unique(node_keys(nodes[contexts], words[last_words]), return_inverse=True)
        of_contexts = np.bincount(nodes, joint)[split_keys(keys)[0]]
        nodes = np.concatenate([nodes, len(merged.keys) + places])
        joint = np.concatenate([joint, np.maximum(own, _NEVER**2)])
        _add_normalised(merged, keys, np.minimum(np.bincount(places, own) / of_contexts, 1))
    return merged


def _add_normalised(model: BackoffModel, keys: Nodes, probability: Floats) -> None:
    """Add an order. A context's backoff gives what its n-grams leave to the words they lack."""
    if model.spans:
        contexts, last_words = split_keys(keys)
        backed_off = model.follow(model.shorter[contexts], last_words)[0]
        left, lacking = (
            np.maximum(1 - np.bincount(contexts, each, len(model.keys)), _LEAST_REST)
            for each in (probability, backed_off)
        )
        model.log_backoff += np.log10(left / lacking)
    model.add_order(keys, np.log10(np.maximum(probability, _NEVER)))
