"""The RNNT and TDT losses, as NeMo defines them, in plain torch and in bounded memory.

A cell is a pair of a frame and a number of tokens written. The joint gives each thousands of
logits, so it runs on a block of cells at a time, and only what the lattice reads is kept.
"""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

_LOGITS_A_BLOCK = {"cpu": 1 << 22, "cuda": 1 << 26}
# A cell's gradient is at most the share of the alignments that pass it. For a trained model that
# is next to nothing in most cells, and these are left out of the backward pass.
_LEAST_SHARE = 1e-8


def transducer_loss(
    joint_net: nn.Sequential,
    encoded: Tensor,
    frames: Tensor,
    predicted: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    durations: Sequence[int] = (),
    sigma: float = 0,
) -> Tensor:
    """Summed over the rows. An RNNT has no `durations`; a TDT's include 0 and 1.

    `encoded` is [rows, frames, width] and `predicted` [rows, tokens + 1, width], both projected.
    `joint_net` is NeMo's: an activation, perhaps dropout, and the output layer.
    """
    activation, *dropout, output = joint_net
    device, dtype, blank = encoded.device, encoded.dtype, output.out_features - len(durations) - 1
    has_frame = torch.arange(encoded.shape[1], device=device) < frames[:, None]
    has_state = torch.arange(predicted.shape[1], device=device) <= lengths[:, None]
    is_cell = has_frame[:, :, None] & has_state[:, None]
    by_frame, by_state = encoded.flatten(0, 1).float(), predicted.flatten(0, 1).float()
    next_tokens = functional.pad(tokens, (0, 1)).flatten().long()
    # One mask for all cells of a frame, so that a cell is the same each time it is computed.
    masks = nn.Sequential(*dropout)(torch.ones_like(by_frame))

    def log_probs(cells: Tensor) -> Tensor:
        """Of the blank, the next token and each duration."""
        row, frame, state = cells.T
        frame, state = row * encoded.shape[1] + frame, row * predicted.shape[1] + state
        hidden = activation(by_frame.index_select(0, frame) + by_state.index_select(0, state))
        inputs = hidden * masks[frame], output.weight, output.bias
        logits = functional.linear(*(each.to(dtype) for each in inputs))
        of_tokens = logits[:, : blank + 1].log_softmax(1, torch.float32)
        wanted = functional.pad(next_tokens[state, None], (1, 0), value=blank)
        of_durations = logits[:, blank + 1 :].log_softmax(1, torch.float32)
        return torch.cat([of_tokens.gather(1, wanted) - sigma, of_durations], 1)

    cells = is_cell.nonzero()
    block = max(1, _LOGITS_A_BLOCK[device.type] // max(output.weight.shape))
    with torch.no_grad():
        scores = torch.zeros(*is_cell.shape, 2 + len(durations), device=device)
        for part in cells.split(block):
            scores[*part.T] = log_probs(part)
        likelihoods, shares = _forward_backward(scores, frames, lengths, durations)
    # A NaN stays in, so that the step is skipped.
    passed = (is_cell & ~(shares[..., :2].sum(-1) < _LEAST_SHARE)).nonzero()
    again = [checkpoint(log_probs, part, use_reentrant=False) for part in passed.split(block)]
    has_the_gradient = (torch.cat(again) * shares[*passed.T]).sum()
    return -likelihoods.sum() - (has_the_gradient - has_the_gradient.detach())


def _forward_backward(
    scores: Tensor, frames: Tensor, lengths: Tensor, durations: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Each row's log-likelihood, and its gradient: the share of the alignments with each score.

    `scores` is [rows, frames, tokens + 1, blank and token and durations], and finite in padding.
    """
    # From here on [frames, jumps, rows, states]. Sums along a frame cancel, so they need float64.
    blank, token = _arcs(scores.permute(1, 3, 0, 2).double(), durations)
    count, reach, rows, states = blank.shape
    steps = torch.arange(max(count, reach, states), device=scores.device)
    lands_on = steps[:count, None, None, None] + steps[:reach, None, None]
    # An alignment ends with a blank that lands just past the last frame.
    ends = (lands_on == frames[:, None]) & (steps[:states] == lengths[:, None])
    # The tokens that stay on a frame form a chain, which one cumulative sum follows.
    chain = _from_previous_state(token[:, 0], 0).cumsum(-1)

    alpha = blank.new_full((count + reach - 1, rows, states), -inf)
    alpha[0, :, 0] = 0
    for t in range(count):
        alpha[t] = (alpha[t] - chain[t]).logcumsumexp(-1) + chain[t]
        arriving = (alpha[t] + blank[t, 1:]).logaddexp(
            _from_previous_state(alpha[t] + token[t, 1:])
        )
        alpha[t + 1 : t + reach] = alpha[t + 1 : t + reach].logaddexp(arriving)

    beta = torch.full_like(alpha, -inf)
    for t in reversed(range(count)):
        later = beta[t + 1 : t + reach]
        by_blank = blank[t, 1:] + later.masked_fill(ends[t, 1:], 0)
        leaving = by_blank.logaddexp(token[t, 1:] + _from_next_state(later)).logsumexp(0)
        beta[t] = (leaving + chain[t]).flip(-1).logcumsumexp(-1).flip(-1) - chain[t]

    likelihoods = beta[0, :, 0].masked_fill(frames == 0, 0)
    before = alpha[:count, None] - likelihoods[:, None]
    after = beta.unfold(0, reach, 1).movedim(-1, 1)
    blanks = (before + blank + after.masked_fill(ends, 0)).exp()
    tokens = (before + token + _from_next_state(after)).exp()
    shares = blanks.sum(1, True), tokens.sum(1, True), (blanks + tokens)[:, [*durations]]
    return likelihoods.float(), torch.cat(shares, 1).permute(2, 0, 3, 1).float()


def _arcs(scores: Tensor, durations: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The log-probabilities of a blank and of the next token, with a jump of 0, 1, ... frames."""
    count, _, rows, states = scores.shape
    jumps = scores.new_full((count, max(durations, default=1) + 1, rows, states), -inf)
    jumps[:, [*durations]] = scores[:, 2:]
    blank, token = scores[:, :1] + jumps, scores[:, 1:2] + jumps
    if not durations:
        blank[:, 1], token[:, 0] = scores[:, 0], scores[:, 1]
    blank[:, 0] = -inf
    return blank, token


def _from_previous_state(values: Tensor, first: float = -inf) -> Tensor:
    return functional.pad(values[..., :-1], (1, 0), value=first)


def _from_next_state(values: Tensor) -> Tensor:
    return functional.pad(values[..., 1:], (0, 1), value=-inf)
