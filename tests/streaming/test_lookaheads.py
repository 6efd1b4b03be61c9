"""Which models count as cache-aware, and what Riva is told of them."""

import pytest

from asrflow.base.errors import UserError
from asrflow.export.compatibility import compatibility_warnings
from asrflow.export.riva.scripts import window_ms
from asrflow.io.lookaheads import Lookahead, choose_lookahead, lookaheads_of
from tests.support.export import CACHE_AWARE, FAST, facts_of

# As in NeMo's example config of a cache-aware FastConformer.
NVIDIAS = {
    **FAST,
    **CACHE_AWARE,
    "att_context_size": [[70, 13], [70, 6], [70, 1], [70, 0]],
    "conv_norm_type": "layer_norm",
}


def facts(normalize="NA", **encoder):
    return facts_of(NVIDIAS | encoder, {"normalize": normalize})


def test_the_first_lookahead_is_the_default():
    found = lookaheads_of(facts().info.network)
    assert [each.ms for each in found] == [1040, 480, 80, 0]
    assert choose_lookahead(found, None) == Lookahead(70, 13, 80)
    assert choose_lookahead(found, 0).chunk_ms == 80


@pytest.mark.parametrize(
    "change",
    [
        {"normalize": "per_feature"},
        {"causal_downsampling": False},
        {"conv_context_size": [6, 2]},
        {"conv_norm_type": "instance_norm"},
        {"att_context_style": "regular"},
        {"att_context_size": [-1, 13]},
    ],
)
def test_a_model_that_sees_past_its_chunk_or_never_forgets_is_not_cache_aware(change):
    assert lookaheads_of(facts(**change).info.network) == []
    with pytest.raises(UserError, match="needs a cache-aware model"):
        choose_lookahead([], 80)


@pytest.mark.parametrize(
    ("context", "streaming", "offline"),
    [
        ([70, 13], (1120, 5600, 0), (5600, 5600, 0)),
        ([70, 0], (160, 5600, 0), (4800, 5600, 0)),
        ([7, 6], (560, 2240, 0), (5040, 1680, 0)),
    ],
)
def test_rivas_windows_are_whole_chunks_and_wait_for_nothing(context, streaming, offline):
    model = facts(att_context_size=context)
    assert (window_ms(model, "streaming"), window_ms(model, "offline")) == (streaming, offline)


def test_the_only_warning_is_of_rivas_features():
    [warning] = compatibility_warnings(facts(), opset=17)
    assert "norm_per_feature" in warning
