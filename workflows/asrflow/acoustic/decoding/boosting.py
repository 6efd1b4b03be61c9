"""NeMo's boosting tree over the phrases to favour."""

from collections.abc import Iterator, Sequence
from string import capwords

import torch
from nemo.collections.asr.parts.context_biasing.boosting_graph_batched import GPUBoostingTreeModel
from nemo.collections.asr.parts.context_biasing.context_graph_universal import ContextGraph

from asrflow.acoustic.model.ctc import CtcModel
from asrflow.text.boost import Phrase
from asrflow.text.scripts import is_unspaced

# Of a phrase's first tokens. At full strength they fill the beam with phrases that have barely
# begun, which makes errors in other words.
_FIRST_SHARES = (0.0, 1 / 3)
_LEAST_TOTAL = 4 / 3
_WORD_MARK = "▁"


def boosting_tree(model: CtcModel, phrases: Sequence[Phrase]) -> GPUBoostingTreeModel:
    """A token of a phrase scores the phrase's weight; one that phrases share, their highest."""
    branches = [(ids, each.weight) for each in phrases for ids in _spellings(model, each.text)]
    graph = ContextGraph(context_score=1.0)
    weights = [weight for _, weight in branches]
    graph.build([ids for ids, _ in branches], scores=weights, uniform_weights=True)
    nodes = [graph.root]
    for parent in nodes:
        for node in parent.next.values():
            weight = node.token_score
            if parent.level < len(_FIRST_SHARES):
                node.token_score *= _FIRST_SHARES[parent.level]
            if node.is_end:
                node.token_score = max(node.token_score, weight * _LEAST_TOTAL - parent.node_score)
            node.node_score = parent.node_score + node.token_score
            nodes.append(node)
    tree = GPUBoostingTreeModel.from_context_graph(graph, model.blank)
    # A phrase that the audio ends in gives its bonus back, as one that is broken off does.
    with torch.no_grad():
        for _ in range(tree.max_order):
            refund = tree.backoff_weights + tree.final_weights[tree.backoff_to_states]
            tree.final_weights.copy_(refund)
    return tree


def _spellings(model: CtcModel, text: str) -> Iterator[list[int]]:
    yield (ids := _spelled(model, text))
    # Phrases are often normalised to lower case, and a model that has capitals gives names one.
    if text.islower() and all(map(model.spell, capwords(text).split())):
        yield _spelled(model, capwords(text))
    # Without spaces, only a sentence's first token has the word mark.
    if is_unspaced(None, text) and (first := model.pieces[ids[0]]).startswith(_WORD_MARK):
        bare = first.removeprefix(_WORD_MARK)
        if not bare or bare in model.pieces:
            yield [model.pieces.index(bare), *ids[1:]] if bare else ids[1:]


def _spelled(model: CtcModel, text: str) -> list[int]:
    # A model of characters spells the spaces too; a tokenizer is asked for one word at a time.
    return model.spell(text) or [id_ for word in text.split() for id_ in model.spell(word) or ()]
